//! Starts the running test again on several processes, which talk through loopback and shared memory alone.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use purlin_stencil::Gpu;
use purlin_stencil_ranks::{Group, Result};

/// After this long a job counts as hung.
const DEADLINE: Duration = Duration::from_secs(120);
const TIMEOUT: Duration = Duration::from_secs(30);

/// More processes than cores are allowed, and so is root. Containers forbid copies straight between processes.
const MPIRUN: &str = "--allow-run-as-root --oversubscribe --bind-to none --host localhost --mca pml ob1 \
    --mca btl self,vader --mca btl_vader_single_copy_mechanism none --mca oob_tcp_if_include lo \
    --mca mpi_yield_when_idle 1";
const NCCL: [(&str, &str); 4] =
    [("NCCL_NET", "Socket"), ("NCCL_SOCKET_IFNAME", "lo"), ("NCCL_IB_DISABLE", "1"), ("NCCL_RAS_ENABLE", "0")];

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    #[cfg(feature = "mpi")]
    Mpi,
    Nccl,
}

/// What a started process knows.
pub struct Process {
    pub transport: Transport,
    /// All jobs of a test share it.
    pub folder: PathBuf,
    /// What the test wants of this job.
    pub task: String,
}

fn variable(name: &str) -> Option<String> {
    env::var(format!("PURLIN_TEST_{name}")).ok()
}

impl Process {
    pub fn join(&self) -> Group {
        match self.transport {
            #[cfg(feature = "mpi")]
            Transport::Mpi => Group::mpi(&purlin_stencil::Cpu::new().with_threads(1).unwrap()),
            Transport::Nccl => self.join_nccl(TIMEOUT),
        }
        .unwrap()
    }

    pub fn join_nccl(&self, timeout: Duration) -> Result<Group> {
        #[cfg(feature = "mpi")]
        if self.transport == Transport::Mpi {
            return Group::nccl_by_mpi(timeout);
        }
        let [rank, size] = ["RANK", "SIZE"].map(|name| variable(name).unwrap().parse().unwrap());
        Group::nccl(&Gpu::new(0)?, self.folder.join("id"), rank, size, timeout)
    }
}

pub struct Jobs {
    transport: Transport,
    pub folder: tempfile::TempDir,
    pub environment: Vec<(&'static str, OsString)>,
}

/// How a job has ended.
pub struct Ending {
    pub is_success: bool,
    /// How many processes came to the end of the scenario.
    pub finished: usize,
    pub output: String,
}

impl Jobs {
    /// In a started process it runs `scenario`, and gives none.
    pub fn of(transport: Transport, scenario: impl FnOnce(&Process)) -> Option<Self> {
        let Some((folder, task)) = variable("FOLDER").zip(variable("TASK")) else {
            return Some(Self { transport, folder: tempfile::tempdir().unwrap(), environment: Vec::new() });
        };
        scenario(&Process { transport, folder: folder.clone().into(), task });
        fs::write(Path::new(&folder).join("finished").join(std::process::id().to_string()), "").unwrap();
        None
    }

    pub fn try_run(&self, count: usize, task: &str) -> Ending {
        let (folder, program) = (self.folder.path(), env::current_exe().unwrap());
        let (finished, log) = (folder.join("finished"), folder.join("log"));
        fs::create_dir(&finished).unwrap();
        let output = fs::File::options().create_new(true).append(true).open(&log).unwrap();
        let start = |command: &mut Command| {
            command.args([thread::current().name().unwrap(), "--exact", "--include-ignored", "--nocapture"]);
            command.env("PURLIN_TEST_FOLDER", folder).env("PURLIN_TEST_TASK", task).envs(self.environment.clone());
            command.stdin(Stdio::null()).stdout(output.try_clone().unwrap()).stderr(output.try_clone().unwrap());
            command.spawn().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program()))
        };
        let mut children: Vec<Child> = if self.transport == Transport::Nccl {
            // NCCL takes one GPU for several processes if they seem to be on different hosts.
            let place = |rank| [("PURLIN_TEST_RANK", rank), ("PURLIN_TEST_SIZE", count), ("NCCL_HOSTID", rank)];
            let place = |rank: usize| place(rank).map(|(name, value)| (name, value.to_string()));
            (0..count).map(|rank| start(Command::new(&program).envs(NCCL).envs(place(rank)))).collect()
        } else {
            let limits = format!("-n {count} --timeout {}", DEADLINE.as_secs());
            // Jobs that start at once would race for one session folder.
            let mut mpirun = Command::new("mpirun");
            vec![start(mpirun.env("TMPDIR", folder).args(MPIRUN.split(' ').chain(limits.split(' '))).arg(&program))]
        };

        let started = Instant::now();
        while children.iter_mut().any(|child| child.try_wait().unwrap().is_none()) && started.elapsed() < DEADLINE {
            thread::sleep(Duration::from_millis(10));
        }
        let (has_hung, output) = (started.elapsed() >= DEADLINE, fs::read_to_string(&log).unwrap());
        if has_hung && self.transport == Transport::Nccl {
            children.iter_mut().for_each(|child| child.kill().unwrap());
        }
        let failures =
            children.iter_mut().map(|child| child.wait().unwrap()).filter(|status| !status.success()).count();
        assert!(!has_hung, "{count} processes hung in {task:?}:\n{output}");
        let ending = Ending { is_success: failures == 0, finished: fs::read_dir(&finished).unwrap().count(), output };
        fs::remove_dir_all(finished).and(fs::remove_file(log)).unwrap();
        ending
    }

    pub fn run(&self, count: usize, task: &str) {
        let Ending { is_success, finished, output } = self.try_run(count, task);
        assert!(is_success && finished == count, "{finished} of {count} processes finished {task:?}:\n{output}");
    }
}
