//! What a stack's time is good for, in a parallel program.

use super::table::vocabulary;

vocabulary! {
    /// What running in a stack achieves.
    Effort {
        Effective = "effective", "The program's own work, with the libraries and the kernel that it calls.";
        Spin = "spin", "Waiting on a CPU: for a lock, an OpenMP barrier or an MPI message.";
        Overhead = "overhead", "The other work of OpenMP or MPI: starting, scheduling, waking and copying.";
    }
}

vocabulary! {
    /// The part of a parallel runtime that a stack is in.
    Construct {
        None = "", "None.";
        OpenMp = "openmp", "OpenMP: a barrier, the start or end of a region, or scheduling.";
        OpenMpIdle = "openmp-idle", "An OpenMP worker that has no work: at the end of a region, or between two.";
        OpenMpLock = "openmp-lock", "An OpenMP lock, or a critical, ordered or atomic section.";
        Mpi = "mpi", "An MPI call.";
    }
}

const OPENMP_MODULES: [&str; 3] = ["libgomp", "libomp", "libiomp5"];
const OPENMP_FUNCTIONS: [&str; 3] = ["GOMP_", "gomp_", "__kmp"];

impl super::Frame {
    pub fn is_openmp(&self) -> bool {
        let is_module =
            |name: &&str| self.module.strip_prefix(name).is_some_and(|rest| rest.starts_with(['.', '-']));
        OPENMP_MODULES.iter().any(is_module)
            || OPENMP_FUNCTIONS.iter().any(|start| self.function.starts_with(start))
    }

    /// The C name of the MPI function that it is, under any of its many symbols.
    pub fn mpi_call(&self) -> Option<String> {
        let name = self.function.trim_suffix("@plt");
        let from_fortran = || {
            let rest = ["mpi_", "pmpi_"].iter().find_map(|start| name.strip_prefix(start));
            rest.or_else(|| name.strip_circumfix("ompi_", "_f")).filter(|_| self.module.starts_with("libmpi"))
        };
        let call = name.strip_prefix("MPI_").or_else(|| name.strip_prefix("PMPI_")).or_else(from_fortran)?;
        let call = call.to_lowercase();
        let call = ["_f08ts", "_f08", "_f"]
            .iter()
            .fold(call.trim_end_matches('_'), |call, end| call.trim_end_matches(end));
        Some(format!("MPI_{}{}", call.get(..1)?.to_uppercase(), &call[1..]))
    }
}

#[cfg(test)]
mod tests {
    use crate::model::Frame;

    #[test]
    fn every_name_of_an_mpi_function_is_its_c_name() {
        let call = |function: &str, module: &str| {
            Frame { function: function.into(), module: module.into(), ..Frame::default() }.mpi_call()
        };
        for name in [
            "MPI_Comm_dup",
            "PMPI_Comm_dup",
            "MPI_COMM_DUP",
            "mpi_comm_dup__",
            "ompi_comm_dup_f",
            "pmpi_comm_dup_f08_",
        ] {
            assert_eq!(call(name, "libmpi_mpifh.so.40").as_deref(), Some("MPI_Comm_dup"), "{name}");
        }
        assert_eq!(
            [call("mpi_mul", "libgcrypt.so.20"), call("ompi_request_wait", "libmpi.so.40")],
            [None, None]
        );
    }
}
