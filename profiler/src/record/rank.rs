//! A launcher that is one rank of a job. The ranks on a node share a collector: the first starts it, and the others join.

use std::env;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};

/// How long the first rank may take to start the collector.
const PATIENCE: Duration = Duration::from_secs(120);
/// Slurm numbers its batch, extern and interactive steps from here. Their one task is no rank.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

#[derive(Clone)]
pub struct Rank {
    /// What tells this job from an earlier one. MPICH's own launcher gives nothing.
    pub job: Option<String>,
    pub node: String,
}

pub enum Role {
    /// Holds the right to start the node's collector.
    First(UnixListener),
    Joiner(UnixStream),
}

impl Rank {
    pub fn of_this_process() -> Option<Self> {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let step = variable("SLURM_STEP_ID")
            .filter(|step| step.parse().is_ok_and(|step: u32| step < FIRST_SPECIAL_STEP));
        let slurm = variable("SLURM_JOB_ID").zip(step).map(|(job, step)| format!("{job}.{step}"));
        // Under mpirun, Slurm's step is that of its daemons, and the first node has none.
        let job = match (
            variable("OMPI_COMM_WORLD_RANK"),
            variable("HYDI_CONTROL_FD").or(variable("MPI_LOCALRANKID")),
        ) {
            (Some(_), _) => variable("PMIX_NAMESPACE").or(variable("OMPI_MCA_ess_base_jobid")),
            (_, Some(_)) => None,
            _ if slurm.is_some() => slurm,
            _ => variable("PMIX_RANK").or(variable("PMI_RANK")).map(|_| variable("PMIX_NAMESPACE"))?,
        };
        let node = variable("SLURMD_NODENAME").filter(|_| variable("OMPI_COMM_WORLD_RANK").is_none());
        let node = node.or_else(|| nix::unistd::gethostname().ok()?.into_string().ok())?;
        let safe = |text: String| text.replace(|c: char| !c.is_alphanumeric() && !"._-".contains(c), "_");
        Some(Self { job: job.map(safe), node: safe(node) })
    }

    /// The job's directory.
    pub fn directory(&self, asked: Option<&Path>) -> Result<PathBuf> {
        let default = || Some(PathBuf::from(format!("job-{}", self.job.as_ref()?)));
        asked
            .map(Path::to_owned)
            .or_else(default)
            .context("the ranks cannot agree on a directory. Give them one with -o")
    }

    /// The abstract socket at which the node's collector takes further ranks.
    pub fn meeting_place(&self, directory: &Path) -> Result<String> {
        let key = format!("{:?} {:?} {}", std::path::absolute(directory)?.components(), self.job, self.node);
        Ok(format!("profiler-{:032x}", xxhash_rust::xxh3::xxh3_128(key.as_bytes())))
    }
}

/// Waits until this rank can join the collector, or is the one to start it.
pub fn elect(meeting_place: &str) -> Result<Role> {
    let (collector, first) = (
        SocketAddr::from_abstract_name(meeting_place)?,
        SocketAddr::from_abstract_name(format!("{meeting_place}-first"))?,
    );
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Ok(stream) = UnixStream::connect_addr(&collector) {
            // Anyone can take an abstract name.
            ensure!(
                getsockopt(&stream, PeerCredentials)?.uid() == 0,
                "another user has taken the socket {meeting_place}"
            );
            return Ok(Role::Joiner(stream));
        }
        if let Ok(right) = UnixListener::bind_addr(&first) {
            return Ok(Role::First(right));
        }
        ensure!(Instant::now() < deadline, "the first rank on this node has not started the collector");
        std::thread::sleep(Duration::from_millis(20));
    }
}
