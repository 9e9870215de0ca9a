//! Saved states: on other numbers of processes, after a kill, from a frozen file, damaged and foreign.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, process, thread};

use purlin_stencil::{Boundary, DType, Field, Parameter, Program, Receivers};
use purlin_stencil_ranks::{Error, Group, Slab};

use crate::case::{Case, Pair};
use crate::errors::assert_refused;
use crate::job::{Jobs, Process, Transport};

fn names_in(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        fs::read_dir(folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

pub fn a_run_resumes_on_other_numbers_of_processes(transport: Transport) {
    let jobs = Jobs::of(transport, |process| {
        // A batch in 3-D, on a ring.
        let (group, case, folder) = (process.join(), Case::new(3, 4), process.folder.join("state"));
        let (mut pair, step) = (Pair::<f32>::new(&case, &group), process.task.parse().unwrap());
        assert_eq!(pair.slab.resume(&folder).unwrap(), step > 0);
        pair.start(14, step == 0);
        pair.run.advance(step).unwrap();
        pair.advance(5);
        pair.compare();
        pair.slab.save(&folder).unwrap();
        // Also over halos that a later state has left.
        pair.slab.advance(3).unwrap();
        assert!(pair.slab.resume(&folder).unwrap());
        pair.advance(2);
        pair.compare();
    });
    let Some(jobs) = jobs else { return };
    [(2, "0"), (3, "5"), (1, "10")].into_iter().for_each(|(count, step)| jobs.run(count, step));
    assert_eq!(names_in(&jobs.folder.path().join("state")), ["slab-2-0.safetensors", "state.json"]);
}

/// Moves a field along the first axis by a cell in each step, and adds a parameter and sources. It is exact in f32.
struct Conveyor {
    program: Program,
    u: Field,
    added: Parameter,

    receivers: Receivers,
}

impl Conveyor {
    fn new(name: &str, dtype: DType) -> Self {
        let mut program = Program::new(2).dtype(dtype);
        let (u, added, sources) = (program.field(name), program.parameter("added"), program.sources());
        program.update(u, u.along(0, -1) + added + sources);
        program.boundary(u, Boundary::Wrap);
        Self { u, added, receivers: program.receivers(u), program }
    }

    /// Each cell starts as its plane's number, and gains 1 in each step.
    fn values(slab: &Slab, [planes, columns]: [usize; 2], steps: usize) -> Vec<f32> {
        let value = |plane: usize| ((plane + planes - steps % planes) % planes + steps) as f32;
        slab.planes().flat_map(|plane| vec![value(plane); columns]).collect()
    }

    fn start(&self, slab: &mut Slab, shape: [usize; 2]) {
        slab.write(self.u, &Self::values(slab, shape, 0)).unwrap();
        slab.set(self.added, 1.0).unwrap();
    }
}

fn work_until_killed(process: &Process) {
    // Its files have several blocks.
    const SHAPE: [usize; 2] = [70, 12_000];
    let (group, folder, belt) = (process.join(), process.folder.join("state"), Conveyor::new("u", DType::F32));
    let mut slab = group.plan(&belt.program, SHAPE).unwrap();
    if slab.resume(&folder).unwrap() {
        assert!(slab.steps() > 0);
        assert!(slab.to_vec::<f32>(belt.u).unwrap() == Conveyor::values(&slab, SHAPE, slab.steps() as usize));
    } else {
        assert_eq!(process.task, "save");
        belt.start(&mut slab, SHAPE);
    }
    slab.advance(1).and_then(|()| slab.save(&folder)).unwrap();
    if process.task == "end" {
        return;
    }
    if group.rank() == 1 {
        thread::spawn(|| {
            thread::sleep(Duration::from_millis(150));
            process::Command::new("sh").args(["-c", &format!("kill -KILL {}", process::id())]).status()
        });
    }
    let steps = if process.task == "save" { 1 } else { usize::MAX };
    let error = (0..).find_map(|_| slab.advance(steps).and_then(|()| slab.save(&folder)).err());
    assert!(matches!(error, Some(Error::Transport { .. })), "{error:?}");
}

pub fn a_killed_process_ends_the_others_and_leaves_the_last_state(transport: Transport) {
    let Some(jobs) = Jobs::of(transport, work_until_killed) else { return };
    for (count, task) in [(3, "save"), (2, "advance")] {
        let ending = jobs.try_run(count, task);
        // `mpirun` ends the others itself.
        let is_told = if transport == Transport::Nccl {
            ending.finished == count - 1
        } else {
            ending.output.contains("signal 9")
        };
        assert!(!ending.is_success && is_told, "{}", ending.output);
    }
    jobs.run(1, "end");
    assert_eq!(names_in(&jobs.folder.path().join("state")).len(), 2);
}

/// Three processes saved it after two steps from [`Conveyor::start`], with a source of 8, 16, 32 and 64 at (0, 0), and a
/// receiver at (2.5, 0) for four steps.
fn frozen() -> PathBuf {
    let fixtures = env::var_os("PURLIN_FIXTURES")
        .map_or(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures"), PathBuf::from);
    fixtures.join("ranks/v1")
}

const FROZEN_SHAPE: [usize; 2] = [7, 2];

fn refuses_what_is_foreign(group: &Group) {
    let resume = |name, dtype, shape| group.plan(&Conveyor::new(name, dtype).program, shape)?.resume(frozen());
    assert_refused(resume("v", DType::F32, FROZEN_SHAPE), "it has the fields and levels [(\"u\", 1)], and this one");
    assert_refused(resume("u", DType::F64, FROZEN_SHAPE), "it has values of f32, and this one values of f64");
    assert_refused(resume("u", DType::F32, [8, 2]), "it has a grid of 7x2, and this one a grid of 8x2");
}

pub fn the_frozen_state_resumes_unless_it_is_damaged_or_foreign(transport: Transport) {
    type Damage = fn(Vec<u8>) -> Option<Vec<u8>>;
    fn edit(bytes: Vec<u8>, old: &str, new: &str) -> Option<Vec<u8>> {
        Some(String::from_utf8(bytes).unwrap().replace(old, new).into())
    }
    let (list, slab) = ("state.json", "slab-0-2.safetensors");
    let damages: [(&str, Damage, &str); 7] = [
        (slab, |bytes| Some([&bytes[..bytes.len() - 1], &[1]].concat()), "does not match its checksum"),
        (slab, |bytes| Some(bytes[1..].into()), "bytes, but was saved with"),
        (slab, |_| None, "slab-0-2.safetensors: No such file"),
        (list, |bytes| Some(bytes[..90].into()), "it is damaged, or lists no saved state"),
        (list, |bytes| edit(bytes, "\"start\":3", "\"start\":4"), "its slabs do not make up the grid"),
        (list, |bytes| edit(bytes, "\"version\":1", "\"version\":2"), "it is version 2 of"),
        (list, |_| Some(b"{}".into()), "missing field `format`"),
    ];
    let jobs = Jobs::of(transport, |process| {
        let (group, belt) = (process.join(), Conveyor::new("u", DType::F32));
        let mut slab = group.plan(&belt.program, FROZEN_SHAPE).unwrap();
        assert!(slab.resume(frozen()).unwrap());
        slab.advance(1).unwrap();
        for (index, (.., reason)) in damages.iter().enumerate() {
            assert_refused(slab.resume(process.folder.join(index.to_string())), reason);
        }
        assert_refused(slab.save(process.folder.join("6")), "lists no saved state");
        assert_refused(slab.save(process.folder.join("6/state.json")), "Not a directory");
        refuses_what_is_foreign(&group);

        slab.advance(1).unwrap();
        let (mut expected, mut record) = (Conveyor::values(&slab, FROZEN_SHAPE, 4), [0.0f32; 4]);
        for (plane, row) in slab.planes().zip(expected.chunks_mut(2)).filter(|&(plane, _)| plane < 4) {
            row[0] += [64.0, 32.0, 16.0, 8.0][plane];
        }
        slab.read_record(belt.receivers, &mut record).unwrap();
        assert_eq!((slab.steps(), slab.to_vec(belt.u).unwrap(), record), (4, expected, [2.5, 2.5, 10.0, 21.5]));
    });
    let Some(jobs) = jobs else { return };
    for (index, (damaged, damage, _)) in damages.into_iter().enumerate() {
        let folder = jobs.folder.path().join(index.to_string());
        fs::create_dir(&folder).unwrap();
        for name in names_in(&frozen()) {
            let bytes = fs::read(frozen().join(&name)).unwrap();
            let bytes = if name == damaged { damage(bytes) } else { Some(bytes) };
            bytes.into_iter().for_each(|bytes| fs::write(folder.join(&name), bytes).unwrap());
        }
    }
    jobs.run(2, "resume");
}
