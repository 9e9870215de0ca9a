//! The transport on MPI. Halos go through buffers on the host.
#![forbid(unsafe_code)]

use std::time::Duration;

use mpi::environment::{Universe, is_finalized};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};
use purlin_core::internal::{Memory, copy_rows, too_large};
use purlin_stencil::{AnyDevice, Cpu, Device, Gpu, Run, View, ViewMut};

use crate::error::{Error, Result};
use crate::group::{Group, Transport, advance};
use crate::halos::{Exchange, Shift};
use crate::nccl::{self, Nccl};

/// MPI counts a message's words in 31 bits.
const MOST_BYTES: usize = i32::MAX as usize * size_of::<u32>();

struct Mpi {
    /// A duplicate of the world, so that the user's messages never meet ours.
    processes: SimpleCommunicator,
    /// If MPI was started here. It is dropped after the communicator.
    _universe: Option<Universe>,
    device: AnyDevice,
    /// For each side. They only grow.
    sent: [Memory; 2],
    received: [Memory; 2],
}

impl Group {
    /// All processes that `mpirun` or `srun` has started, each with its slabs on its `device`. It is collective.
    ///
    /// Unless MPI is running already, it is initialised here, and finalised when the group ends. A GPU's halos go through
    /// the host, so prefer [`Self::nccl_by_mpi`] for those. As is MPI's way, a failure in the middle of an exchange ends
    /// the whole job, and so does a panic.
    pub fn mpi(device: &impl Device) -> Result<Self> {
        let transport = Mpi::start(device.to_any())?;
        let (rank, size) = (transport.processes.rank() as usize, transport.processes.size() as usize);
        Ok(Self::new(transport, rank, size, device.to_any()))
    }

    /// The same processes on NCCL, which MPI only serves to start. Those of one machine take its GPUs in turn.
    ///
    /// `timeout` is as for [`Self::nccl`].
    pub fn nccl_by_mpi(timeout: Duration) -> Result<Self> {
        let starter = Self::mpi(&Cpu::new())?;
        let (rank, size) = (starter.rank(), starter.size());
        let place = SimpleCommunicator::world().split_shared(0).rank() as usize;
        let gpu = starter.settle(nccl::load().and_then(|()| Ok(Gpu::new(place % Gpu::count()?.max(1))?)))?;
        let ids = starter.share(if rank == 0 { nccl::new_id() } else { Ok(Vec::new()) })?;
        let transport = starter.settle(Nccl::start(&gpu, &ids[0], rank, size, timeout))?;
        Ok(Self::new(transport, rank, size, gpu.to_any()))
    }
}

fn check_running() -> Result<()> {
    if is_finalized() { Err(Error::transport("MPI has been finalised, and cannot start again")) } else { Ok(()) }
}

impl Mpi {
    fn start(device: AnyDevice) -> Result<Self> {
        check_running()?;
        let empty = || Memory::zeroed(&Cpu::new(), 0);
        let (sent, received) = ([empty()?, empty()?], [empty()?, empty()?]);
        let _universe = mpi::initialize_with_threading(mpi::Threading::Funneled).map(|(universe, _)| universe);
        Ok(Self { processes: SimpleCommunicator::world().duplicate(), _universe, device, sent, received })
    }
}

/// The bytes of a shift's message, for which both buffers then have room.
fn make_room(run: &Run, shift: &Shift, buffers: [&mut Memory; 2]) -> Result<usize> {
    let mut bytes = 0;
    for transfer in shift.transfers.iter().filter(|_| shift.from.or(shift.to).is_some()) {
        let planes = run.view_planes(transfer.level, transfer.shot, transfer.sent.clone())?;
        bytes += planes.len() * planes.dtype().size_bytes();
    }
    if bytes > MOST_BYTES {
        return Err(too_large("the number of bytes in a halo", bytes, MOST_BYTES).into());
    }
    for buffer in buffers.into_iter().filter(|buffer| buffer.bytes() < bytes) {
        // The next slab may be of the other type.
        *buffer = Memory::zeroed(&Cpu::new(), bytes.next_multiple_of(size_of::<f64>()))?;
    }
    Ok(bytes)
}

fn pack(device: &AnyDevice, run: &Run, shift: &Shift, buffer: &mut Memory) -> Result<()> {
    let mut at = 0;
    for transfer in shift.transfers.iter().filter(|_| shift.to.is_some()) {
        let planes = run.view_planes(transfer.level, transfer.shot, transfer.sent.clone())?;
        let target: ViewMut = buffer.view_mut().reinterpret(planes.dtype())?.slice(at, planes.len())?;
        copy_rows(device, planes.shape(), planes, target)?;
        at += planes.len();
    }
    Ok(())
}

fn unpack(device: &AnyDevice, run: &mut Run, shift: &Shift, words: &[u32]) -> Result<()> {
    let mut at = 0;
    for transfer in shift.transfers.iter().filter(|_| shift.from.is_some()) {
        let planes = run.view_planes_mut(transfer.level, transfer.shot, transfer.received.clone())?;
        let source = View::from(words).reinterpret(planes.dtype())?.slice(at, planes.len())?;
        at += planes.len();
        copy_rows(device, &[planes.shape()[0], planes.shape()[1]], source, planes)?;
    }
    Ok(())
}

impl Transport for Mpi {
    fn all_gather(&mut self, own: &[u8], all: &mut [u8]) -> Result<()> {
        check_running().map(|()| self.processes.all_gather_into(own, all))
    }

    fn pass(&mut self, run: &mut Run, exchange: &Exchange, steps: usize) -> Result<()> {
        let (Self { processes, device, sent, received, .. }, mut words) = (self, [0; 2]);
        for (side, shift) in exchange.iter().enumerate() {
            words[side] = make_room(run, shift, [&mut sent[side], &mut received[side]])? / size_of::<u32>();
            pack(device, run, shift, &mut sent[side])?;
        }
        let peer = |rank: Option<usize>, side: usize| {
            rank.filter(|_| words[side] > 0).map(|rank| processes.process_at_rank(rank as i32))
        };
        let [lower, upper] = received;
        mpi::request::scope(|scope| {
            // The tag tells the sides apart where one process is both neighbours.
            let mut receiving = [(0, lower), (1, upper)].map(|(side, buffer)| {
                let buffer = &mut buffer.host_mut::<u32>()[..words[side]];
                peer(exchange[side].from, side)
                    .map(|from| from.immediate_receive_into_with_tag(scope, buffer, side as i32))
            });
            let mut sending = [0, 1].map(|side| {
                let buffer = &sent[side].host::<u32>()[..words[side]];
                peer(exchange[side].to, side).map(|to| to.immediate_send_with_tag(scope, buffer, side as i32))
            });
            let mut arrived = || {
                // MPI may send only within its calls, so a neighbour would wait for as long as this process computes.
                sending.iter_mut().filter_map(Option::take).for_each(|request| request.wait_without_status());
                receiving.each_mut().map(|request| request.take().map(|request| request.wait_for_data()))
            };
            let outcome = advance(run, steps, |run| {
                let mut sides = exchange.iter().zip(arrived());
                sides.try_for_each(|(shift, words)| unpack(device, run, shift, words.map_or(&[], |words| words)))
            });
            // A request must be waited for even if the pass has failed.
            arrived();
            outcome
        })
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }

    fn close(self: Box<Self>) {}

    fn abort(self: Box<Self>, reason: &Error) {
        if is_finalized() {
            // Its communicator can no longer be freed.
            return std::mem::forget(self);
        }
        eprintln!("process {} ends the job: {reason}", self.processes.rank());
        self.processes.abort(1)
    }
}
