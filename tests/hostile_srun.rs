//! A real supervisor, with this test as its agent and as an `srun` that keeps to no limit. `srun` is the user's own
//! program, so the supervisor must hold to each limit by itself.

use std::io::{IoSlice, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::Duration;

use muster_proto::pb;
use muster_proto::pb::to_node::Message as ToNode;
use muster_proto::pb::to_srun::Message as ToSrun;
use muster_proto::step::seal::{Cipher, Secret};
use muster_proto::step::{frame, layout};
use muster_spool::journal;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use nix::unistd::{getegid, geteuid};

const CREDENTIAL: &[u8] = b"the step's";

/// A step of one task on one node, whose supervisor has called.
struct Step {
    stream: TcpStream,
    to_node: Cipher,
    from_node: Cipher,
    agent: UnixStream,
    fork_server: Child,
    spool: tempfile::TempDir,
}

impl Step {
    fn new() -> Self {
        let spool = tempfile::tempdir().unwrap();
        for folder in [journal::SUPERVISORS, journal::RUNS] {
            std::fs::create_dir(spool.path().join(folder)).unwrap();
        }
        std::fs::write(spool.path().join(journal::RUNS).join("0-0"), "").unwrap();
        let (requests, input) = UnixStream::pair().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_muster-step"));
        let marker = tempfile::tempfile().unwrap();
        command.arg("--serve").current_dir(spool.path()).stdin(OwnedFd::from(input)).stdout(marker);
        let fork_server = command.spawn().unwrap();
        let (mut agent, link) = UnixStream::pair().unwrap();
        let rights = [ControlMessage::ScmRights(&[link.as_raw_fd()])];
        sendmsg::<()>(requests.as_raw_fd(), &[IoSlice::new(b"f")], &rights, MsgFlags::empty(), None).unwrap();

        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let launch = pb::LaunchStep {
            srun: listener.local_addr().unwrap().to_string(),
            credential: CREDENTIAL.into(),
            tasks: Some(1),
            node_count: Some(1),
            ..Default::default()
        };
        let order = pb::Supervise {
            node: "n1".into(),
            user: Some(pb::Identity { uid: geteuid().as_raw(), gid: getegid().as_raw(), ..Default::default() }),
            lease: i64::MAX / 2,
            launch: Some(launch),
            ..Default::default()
        };
        let order = pb::supervisor_order::Order::Supervise(order.into());
        frame::write(&mut agent, &pb::SupervisorOrder { order: Some(order) }).unwrap();

        let (mut stream, _) = listener.accept().unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let knock: pb::Knock = frame::read(&mut stream).unwrap();
        frame::write(&mut stream, &pb::Chunk { data: b"nonce".into() }).unwrap();
        let (to_node, from_node) = Secret::new(CREDENTIAL).ciphers(&knock, b"nonce").unwrap();
        Self { stream, to_node, from_node, agent, fork_server, spool }
    }

    fn send(&mut self, message: ToNode) {
        let mut sealed = Vec::new();
        self.to_node.seal(&pb::ToNode { message: Some(message) }, &mut sealed).unwrap();
        self.stream.write_all(&sealed).unwrap();
    }

    /// Sends only the header of a frame.
    fn announce(&mut self, bytes: u32) {
        self.stream.write_all(&bytes.to_le_bytes()).unwrap();
    }

    fn hear(&mut self) -> ToSrun {
        let mut header = [0; frame::HEADER_BYTES];
        self.stream.read_exact(&mut header).unwrap();
        let mut content = vec![0; u32::from_le_bytes(header) as usize];
        self.stream.read_exact(&mut content).unwrap();
        self.from_node.open::<pb::ToSrun>(&mut content).unwrap().message.unwrap()
    }

    /// What the supervisor tells the user, up to the step's end.
    fn last_output(&mut self) -> String {
        let mut lines = String::new();
        loop {
            match self.hear() {
                ToSrun::Line(line) => lines += &line,
                ToSrun::Done(_) => return lines,
                _ => {}
            }
        }
    }

    fn launch(&self, script: &str, tasks: usize) -> pb::TaskLaunch {
        let arguments = ["bash", "-c", script].map(Vec::from).into();
        pb::TaskLaunch {
            context: Some(pb::UserContext { arguments, ..Default::default() }),
            work_dir: self.spool.path().to_str().unwrap().into(),
            tasks: vec![pb::TaskPlan::default(); tasks],
            ..Default::default()
        }
    }

    fn has_run(&self) -> bool {
        self.spool.path().join("ran").exists()
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        let _ = self.stream.shutdown(std::net::Shutdown::Both);
        let _ = self.agent.shutdown(std::net::Shutdown::Write);
        let _ = self.fork_server.wait();
    }
}

#[test]
fn no_more_tasks_start_than_the_step_has() {
    for (tasks, words) in [(1, ""), (2, "muster-step: error: n1: srun sent 2 tasks, and the step has 1 here")] {
        let mut step = Step::new();
        step.send(ToNode::Launch(step.launch("touch ran", tasks).into()));
        assert_eq!(step.last_output(), words);
        assert_eq!(step.has_run(), tasks == 1);
    }
}

#[test]
fn an_environment_or_a_path_past_its_limit_starts_nothing() {
    type Enlarge = fn(&mut pb::TaskLaunch);
    let too_large: [(Enlarge, &str); 3] = [
        (|launch| launch.context.as_mut().unwrap().environment = vec![vec![b'x'; 100_000].into(); 43], "is 4194304"),
        (|launch| launch.tasks[0].stdout = Some(vec![b'x'; 5000]), "is 4096"),
        (|launch| launch.task_epilog = "x".repeat(5000), "is 4096"),
    ];
    for (enlarge, limit) in too_large {
        let mut step = Step::new();
        let mut launch = step.launch("touch ran", 1);
        enlarge(&mut launch);
        step.send(ToNode::Launch(launch.into()));
        let words = step.last_output();
        assert!(words.ends_with(limit), "{words}");
        assert!(!step.has_run());
    }
}

#[test]
fn a_large_frame_is_refused_at_its_header() {
    let mut step = Step::new();
    step.announce(17 << 20);
    assert!(step.last_output().contains("over the limit"));

    let mut step = Step::new();
    step.send(ToNode::Launch(step.launch("echo; exec sleep 600", 1).into()));
    assert!(matches!(step.hear(), ToSrun::Output(_)));
    step.announce(1 << 20);
    assert!(step.last_output().contains("over the limit"));
}

#[test]
fn a_fence_brings_no_more_than_the_steps_own_nodes_can_have_put() {
    let mut step = Step::new();
    // The world is srun's word, and claims a hundred nodes.
    let world = pb::World { layout: layout::compress(&Vec::from_iter(0..100)), pmi: true, ..Default::default() };
    let script = "printf 'cmd=init pmi_version=1\\ncmd=barrier_in\\n' >&$PMI_FD; exec sleep 600";
    step.send(ToNode::Launch(pb::TaskLaunch { world: Some(world), ..step.launch(script, 1) }.into()));
    assert!(matches!(step.hear(), ToSrun::Fence(_)));
    step.announce(33 << 20);
    assert!(step.last_output().contains("over the limit"));
}
