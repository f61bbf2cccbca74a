//! The user's side of a recording.

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::Notify;

use super::progress::ProgressLine;
pub use super::protocol::Terms;
use super::protocol::{Line, Plan, Request, Sink};
use super::rank::{self, Rank, Role};
use super::session::{Running, Session};
use super::signals::Signals;
use super::{connect, foresight};
use crate::kernel::child::{Held, Witness};
use crate::kernel::{cgroup, identity, proc};
use crate::model::Target;
use crate::report::printable;
use crate::store;

#[derive(Default)]
pub enum Subject {
    Command,
    Processes(Vec<u32>),
    Cgroup(PathBuf),
    #[default]
    All,
}

#[derive(Default)]
pub struct Options {
    pub subject: Subject,
    /// What to run. With another subject, the recording lasts as long as this does.
    pub command: Vec<OsString>,
    pub working_directory: Option<PathBuf>,
    pub output: Option<PathBuf>,
    pub terms: Terms,
    /// Whether to record as one rank of a job, if the environment says that we are.
    pub may_be_rank: bool,
    /// Under sudo, stay root.
    pub as_root: bool,
    pub quiet: bool,
}

/// How a recording that got as far as its command ended.
pub struct Outcome {
    /// `None` for a live recording, and for all but one of a node's ranks.
    pub result: Result<Option<PathBuf>>,
    /// The command's exit status, as a shell gives it.
    pub status: Option<u8>,
}

/// A launcher with its collector and, held back, its command.
pub(super) struct Prepared {
    options: Options,
    target: Target,
    stream: UnixStream,
    held: Option<(Held, Witness)>,
    membership: Option<Membership>,
}

struct Membership {
    rank: Rank,
    directory: PathBuf,
    meeting_place: String,
    /// The right to start the collector. A rank without it joins.
    first: Option<UnixListener>,
}

/// What takes the place of a directory and of the terminal in a live recording.
pub(super) struct Watcher {
    pub sink: Sink,
    pub started: std::sync::mpsc::Sender<()>,
    pub say: Box<dyn Fn(&str) + Send>,
    pub stop: Arc<Notify>,
}

pub fn is_rank() -> bool {
    Rank::of_this_process().is_some()
}

/// Must be called before any other thread starts. Returns when the command, if there is one, has exited.
pub fn run(options: Options) -> Result<Outcome> {
    prepare(options, |_| Ok(()))?.run(None)
}

/// The part of [`run`] that needs a process with one thread. `arrange` has the last word on the command.
pub(super) fn prepare(
    options: Options,
    arrange: impl FnOnce(&mut Command) -> Result<()>,
) -> Result<Prepared> {
    let mut target = target(&options)?;
    let rank = Rank::of_this_process().filter(|_| options.may_be_rank);
    let (mut membership, mut joined) = (None, None);
    if let Some(rank) = rank {
        let directory = rank.directory(options.output.as_deref())?;
        let (meeting_place, mut first) = (rank.meeting_place(&directory)?, None);
        match rank::elect(&meeting_place)? {
            Role::First(right) => first = Some(right),
            Role::Joiner(stream) => joined = Some(stream),
        }
        membership = Some(Membership { rank, directory, meeting_place, first });
    }
    let stream = joined
        .map_or_else(|| connect::start_collector(membership.is_some()).map(|(stream, _)| stream), Ok)?;
    let variables = if options.as_root { Vec::new() } else { identity::leave_sudo()? };
    let mut held = None;
    if let [program, arguments @ ..] = &options.command[..] {
        // A path is the user's from where they are, before any change of directory.
        let is_here = options.working_directory.is_some()
            && program.as_encoded_bytes().contains(&b'/')
            && Path::new(program).is_file();
        let mut command =
            Command::new(if is_here { std::path::absolute(program)?.into() } else { program.clone() });
        options.working_directory.iter().for_each(|directory| _ = command.current_dir(directory));
        arrange(command.args(arguments).envs(variables))?;
        let witness = Witness::new()?;
        let command = Held::new(command)?;
        if let Target::Command { pid, .. } = &mut target {
            *pid = command.pid.as_raw() as u32;
        }
        held = Some((command, witness));
    }
    Ok(Prepared { options, target, stream, held, membership })
}

impl Prepared {
    pub(super) fn run(self, watcher: Option<Watcher>) -> Result<Outcome> {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(launch(self, watcher))
    }
}

/// Checks what can be checked before asking for a password.
fn target(Options { subject, command: words, working_directory, terms, .. }: &Options) -> Result<Target> {
    if terms.extras.watches_calls() && matches!(subject, Subject::All) {
        bail!(
            "the heap, lock order and regions slow all that they watch, so they need a command, --pid or --cgroup"
        );
    }
    if let Some(directory) = working_directory.as_ref().filter(|directory| !directory.is_dir()) {
        bail!("no such directory: {}", directory.display());
    }
    Ok(match subject {
        Subject::Command => Target::Command {
            pid: 0,
            arguments: words.iter().map(|word| word.to_string_lossy().into()).collect(),
        },
        Subject::Processes(ids) => {
            let mut pids = ids.iter().map(|&id| proc::process_of(id)).collect::<Result<Vec<_>>>()?;
            pids.sort_unstable();
            pids.dedup();
            Target::Processes { pids }
        }
        Subject::Cgroup(path) => {
            cgroup::find(path)?;
            Target::Cgroup { path: path.to_string_lossy().into() }
        }
        Subject::All => Target::All,
    })
}

async fn launch(prepared: Prepared, watcher: Option<Watcher>) -> Result<Outcome> {
    let Prepared { options, target, stream, held, membership } = prepared;
    let (signals, exits, line) = (Signals::new()?, unix::signal(SignalKind::child())?, Line::new(stream)?);
    let is_joiner = membership.as_ref().is_some_and(|member| member.first.is_none());
    let directory = match &membership {
        _ if watcher.is_some() || is_joiner => None,
        Some(Membership { rank: Rank { job, node }, directory, .. }) => {
            store::job::claim_job(directory, job.as_deref().unwrap_or("mpi"))?;
            Some(store::job::create_node(directory, node, job.is_some())?)
        }
        None => Some(store::create_directory(options.output.as_deref())?),
    };
    let sink = match &directory {
        Some(directory) => Some(Sink::Directory(std::path::absolute(directory)?.into())),
        None => watcher.as_ref().map(|watcher| watcher.sink.clone()),
    };
    let is_talkative = !options.quiet && watcher.is_none() && membership.is_none();
    let mut session =
        Session { line, signals, exits, command: None, progress: ProgressLine::default(), watcher };
    let node = membership.as_ref().map(|member| (member.rank.node.clone(), member.meeting_place.clone()));
    let request = match (sink, &target) {
        (Some(sink), _) => {
            let is_watched = options.terms.extras.watches_calls() && !options.command.is_empty();
            let files = if is_watched {
                foresight::files(&options.command, options.working_directory.as_deref())
            } else {
                Vec::new()
            };
            Request::Start(Box::new(Plan { target, sink, terms: options.terms.clone(), files, node }))
        }
        (None, Target::Command { pid, .. }) => Request::Join(Some(*pid)),
        (None, _) => Request::Join(None),
    };
    session.line.send(&request).await;
    match session.await_start().await {
        // The others have all been and gone. That costs this rank its recording, but not its run.
        Ok(false) if is_joiner => say("this rank is not recorded: its node's recording had just ended"),
        Ok(true) => {}
        failure => {
            _ = directory.map(std::fs::remove_dir);
            return Err(failure
                .err()
                .unwrap_or_else(|| anyhow!("the collector died before the recording began")));
        }
    }
    if let Some((command, witness)) = held {
        let pid = command.pid;
        if let Err(error) = command.release() {
            session.line.send(&Request::Stop).await;
            _ = session.follow(false).await;
            _ = directory.filter(|_| membership.is_none()).map(std::fs::remove_dir_all);
            return Ok(cannot_run(Path::new(&options.command[0]), &error));
        }
        session.command = Some(Running { pid, witness, status: None });
    } else if let Some(directory) =
        directory.as_ref().filter(|_| is_talkative && options.terms.duration.is_none())
    {
        say(&format!("recording to {}. Ctrl-C finishes it", directory.display()));
    }
    _ = session.watcher.as_ref().map(|watcher| watcher.started.send(()));
    let result = session.follow(is_talkative && ProgressLine::is_possible()).await;
    let status = session.await_command(result.as_ref().err(), options.quiet || membership.is_some()).await;
    // The collector knows the whole path, and the user the one that they gave.
    let as_given = |finished: PathBuf| Some(membership.as_ref()?.directory.join(finished.file_name()?));
    Ok(Outcome { status, result: result.map(|finished| as_given(finished?).or(directory)) })
}

fn cannot_run(program: &Path, error: &io::Error) -> Outcome {
    let name = program.display();
    let (status, error) = match error.kind() {
        ErrorKind::NotFound if program.is_file() && program.components().count() == 1 => {
            (127, anyhow!("no such command: {name}. For the file in this directory, write ./{name}"))
        }
        ErrorKind::NotFound if program.is_file() => {
            (127, anyhow!("cannot run {name}: its interpreter or dynamic loader is missing"))
        }
        ErrorKind::NotFound => (127, anyhow!("no such command: {name}. Check its spelling and PATH")),
        _ => (
            126,
            anyhow!("cannot run {name}: {error}. Check that it is a program, and that you may execute it"),
        ),
    };
    Outcome { result: Err(error), status: Some(status) }
}

/// After a hang-up there is no terminal, and the result must still be finished.
pub(super) fn say(text: &str) {
    _ = writeln!(io::stderr(), "profiler: {}", printable(text));
}
