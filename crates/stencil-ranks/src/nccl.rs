//! The transport on NCCL. Halos go from grid to grid, on a stream beside the one that computes.

use std::ffi::{CStr, c_char};
use std::path::Path;
use std::sync::{OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{fs, io, ptr, thread};

use cudarc::driver::{CudaEvent, CudaStream};
use cudarc::nccl::sys::{self, ncclDataType_t::ncclUint8, ncclResult_t};
use libloading::Library;
use purlin_core::internal::{Memory, copy, failed_to, invalid};
use purlin_stencil::{Device, Gpu, Run, View, cudarc_0_19};

use crate::error::{Error, Result};
use crate::group::{CHUNK_BYTES, FIRST_BYTES, Group, Transport, advance};
use crate::halos::Exchange;

/// The one name of NCCL's that cudarc looks for.
const LIBRARY: &str = "libnccl.so";
/// The host queues so many passes ahead of the GPU. With a full queue it would block, and not see a process die.
const PASSES_AHEAD: usize = 4;
/// A wait spins at first, since most are short, and then sleeps between its looks.
const SPIN: Duration = Duration::from_millis(2);
const NAP: Duration = Duration::from_micros(100);

pub(crate) struct Nccl {
    /// Null once it has ended.
    communicator: sys::ncclComm_t,
    timeout: Duration,
    /// The stream that computes, and the one that exchanges.
    gpu: Gpu,
    side: Gpu,
    /// A pass's grids are ready to be sent.
    ready: CudaEvent,
    /// The last operations on the side stream have ended, from the oldest on.
    done: Vec<CudaEvent>,
    own: Memory,
    all: Memory,
}

// SAFETY: NCCL lets any thread use a communicator, one at a time.
unsafe impl Send for Nccl {}

impl Group {
    /// Process `rank` of `size`, each with a GPU of its own, on NCCL and without MPI. It is collective.
    ///
    /// They find each other through `file`, which all must see and which must not exist: process 0 writes NCCL's id
    /// there, and removes it afterwards. A call fails once it has waited `timeout` for another process, so that must
    /// exceed the longest time that any spends between two calls.
    pub fn nccl(gpu: &Gpu, file: impl AsRef<Path>, rank: usize, size: usize, timeout: Duration) -> Result<Self> {
        if rank >= size || i32::try_from(size).is_err() {
            return Err(invalid(
                "the process",
                format_args!("{rank} of {size}"),
                "below their number, which is below 2^31",
            )
            .into());
        }
        load()?;
        let file = file.as_ref();
        let id = if rank == 0 { publish_id(file) } else { await_id(file, timeout) }?;
        let transport = Nccl::start(gpu, &id, rank, size, timeout);
        if rank == 0 {
            fs::remove_file(file).map_err(failed_on(file))?;
        }
        Ok(Self::new(transport?, rank, size, gpu.to_any()))
    }
}

fn failed_on(file: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::transport(format_args!("cannot pass NCCL's id through {}: {error}", file.display()))
}

fn publish_id(file: &Path) -> Result<Vec<u8>> {
    let id = new_id()?;
    fs::File::create_new(file).and_then(|mut file| io::Write::write_all(&mut file, &id)).map_err(failed_on(file))?;
    Ok(id)
}

fn await_id(file: &Path, timeout: Duration) -> Result<Vec<u8>> {
    let mut id = Vec::new();
    poll(timeout, || {
        match fs::read(file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            read => id = read.map_err(failed_on(file))?,
        }
        Ok(id.len() >= size_of::<sys::ncclUniqueId>())
    })?;
    Ok(id)
}

fn timed_out(timeout: Duration) -> Error {
    Error::transport(format_args!("another process has not answered for {timeout:?}, and may have died"))
}

fn poll(timeout: Duration, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !is_done()? {
        match start.elapsed() {
            waited if waited > timeout => return Err(timed_out(timeout)),
            waited if waited > SPIN => thread::sleep(NAP),
            _ => thread::yield_now(),
        }
    }
    Ok(())
}

/// cudarc panics without the library or one of its functions, so this comes before any call of cudarc's.
pub(crate) fn load() -> Result<()> {
    static LOADED: OnceLock<Result<Library>> = OnceLock::new();
    // SAFETY: loading NCCL runs only its own initialisers, and the newest function that we need is not called here.
    let open = || unsafe {
        Library::new(LIBRARY)
            .and_then(|library| library.get::<*const ()>("ncclGetLastError").map(drop).map(|()| library))
    };
    let remedy = "install NCCL 2.13 or newer, and if it has only libnccl.so.2, link that name to it on LD_LIBRARY_PATH";
    let loaded =
        LOADED.get_or_init(|| open().map_err(|_| Error::transport(format_args!("cannot load {LIBRARY}; {remedy}"))));
    loaded.as_ref().map(drop).map_err(Error::clone)
}

fn check(action: &str, status: ncclResult_t) -> Result<()> {
    if status == ncclResult_t::ncclSuccess {
        return Ok(());
    }
    // SAFETY: a status comes from a loaded library. Both calls give strings that stay, and need no communicator.
    let [kind, detail] = unsafe {
        [sys::ncclGetErrorString(status), sys::ncclGetLastError(ptr::null_mut())]
            .map(|text| CStr::from_ptr(text).to_string_lossy())
    };
    Err(Error::transport(format!("NCCL failed to {action}: {kind}. {detail}").trim_end()))
}

/// It follows [`load`].
pub(crate) fn new_id() -> Result<Vec<u8>> {
    let mut id = sys::ncclUniqueId { internal: [0; _] };
    // SAFETY: the pointer is valid.
    check("make an id", unsafe { sys::ncclGetUniqueId(&mut id) })?;
    Ok(bytemuck::cast_slice(&id.internal).to_vec())
}

/// The address of a view's first row, and the bytes from there to the end of its last.
fn span(view: View<'_>) -> (u64, usize) {
    let last: usize = view.shape().iter().zip(view.strides()).map(|(size, stride)| (size - 1) * stride).sum();
    (view.address(), (last + 1) * view.dtype().size_bytes())
}

impl Nccl {
    /// It follows [`load`].
    pub(crate) fn start(gpu: &Gpu, id: &[u8], rank: usize, size: usize, timeout: Duration) -> Result<Self> {
        let internal = bytemuck::cast_slice::<_, c_char>(id).try_into();
        let id =
            sys::ncclUniqueId { internal: internal.map_err(|_| Error::transport("NCCL's id has the wrong length"))? };
        let context = cudarc_0_19::stream(gpu).context();
        // Its blocks go before those of a pass that are still waiting.
        let side = cudarc_0_19::gpu(context.new_stream_with_priority(-1).map_err(failed_to("create a stream"))?)?;
        let event = || context.new_event(None).map_err(failed_to("create an event"));
        let mut nccl = Self {
            communicator: ptr::null_mut(),
            timeout,
            gpu: gpu.clone(),
            ready: event()?,
            done: (0..PASSES_AHEAD).map(|_| event()).collect::<Result<_, _>>()?,
            own: Memory::zeroed(&side, CHUNK_BYTES)?,
            all: Memory::zeroed(&side, CHUNK_BYTES * size)?,
            side,
        };
        // Connecting blocks for as long as a process is missing, so a thread that can be left behind does it.
        let (sender, receiver) = mpsc::channel();
        let connect = move || drop(sender.send(nccl.connect(id, rank, size).map(|()| nccl)));
        thread::Builder::new().spawn(connect).map_err(Error::transport)?;
        receiver.recv_timeout(timeout).map_err(|_| timed_out(timeout))?
    }

    /// NCCL makes each connection at its first use, so all are used here.
    fn connect(&mut self, id: sys::ncclUniqueId, rank: usize, size: usize) -> Result<()> {
        self.enter()?;
        let mut communicator = ptr::null_mut();
        // SAFETY: the context is current, and the pointer is valid.
        check("start", unsafe { sys::ncclCommInitRank(&mut communicator, size as i32, id, rank as i32) })?;
        self.communicator = communicator;
        let (lower, upper) = ((rank + size - 1) % size, (rank + 1) % size);
        self.grouped(|nccl| {
            [(lower, upper, 0), (upper, lower, FIRST_BYTES as u64)].into_iter().try_for_each(|(from, to, at)| {
                // SAFETY: both buffers are larger, and nothing else uses them before the wait below.
                unsafe {
                    nccl.send((nccl.own.address(), FIRST_BYTES), to)?;
                    nccl.receive((nccl.all.address() + at, FIRST_BYTES), from)
                }
            })
        })?;
        self.wait()?;
        [FIRST_BYTES, CHUNK_BYTES]
            .into_iter()
            .try_for_each(|len| self.all_gather(&vec![0; len], &mut vec![0; len * size]))
    }

    fn stream(&self) -> &CudaStream {
        cudarc_0_19::stream(&self.side)
    }

    fn enter(&self) -> Result<()> {
        Ok(self.stream().context().bind_to_thread().map_err(failed_to("enter the context"))?)
    }

    /// # Safety
    /// The bytes are on this GPU. They stay valid and unwritten until the side stream has passed this call.
    unsafe fn send(&self, (address, bytes): (u64, usize), to: usize) -> Result<()> {
        let stream = self.stream().cu_stream().cast();
        // SAFETY: the caller's promise.
        check("send", unsafe { sys::ncclSend(address as _, bytes, ncclUint8, to as i32, self.communicator, stream) })
    }

    /// # Safety
    /// As for `send`, and no result depends on the bytes until then.
    unsafe fn receive(&self, (address, bytes): (u64, usize), from: usize) -> Result<()> {
        let stream = self.stream().cu_stream().cast();
        // SAFETY: the caller's promise.
        check("receive", unsafe {
            sys::ncclRecv(address as _, bytes, ncclUint8, from as i32, self.communicator, stream)
        })
    }

    /// Queues the calls of `work` as one operation, whose end the last of `done` then marks.
    fn grouped(&mut self, work: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        self.wait_for(&self.done[0])?;
        // SAFETY: the group is ended below.
        check("start an exchange", unsafe { sys::ncclGroupStart() })?;
        let outcome = work(self);
        // SAFETY: it was started above.
        outcome.and(check("exchange", unsafe { sys::ncclGroupEnd() }))?;
        self.done.rotate_left(1);
        Ok(self.last().record(self.stream()).map_err(failed_to("record an event"))?)
    }

    fn last(&self) -> &CudaEvent {
        &self.done[PASSES_AHEAD - 1]
    }

    /// NCCL's kernels wait for ever for a process that has died, so the host only ever polls for them.
    fn wait_for(&self, event: &CudaEvent) -> Result<()> {
        self.enter()?;
        poll(self.timeout, || {
            let is_done = event.try_is_complete().map_err(failed_to("finish an exchange"))?;
            let mut status = ncclResult_t::ncclSuccess;
            // SAFETY: the communicator has not ended, and the pointer is valid.
            check("report", unsafe { sys::ncclCommGetAsyncError(self.communicator, &mut status) })?;
            check("reach another process", status).map(|()| is_done)
        })
    }
}

impl Transport for Nccl {
    fn all_gather(&mut self, own: &[u8], all: &mut [u8]) -> Result<()> {
        copy(&self.side, own.into(), self.own.view_mut().slice(0, own.len())?)?;
        self.grouped(|nccl| {
            let (from, to, stream) = (nccl.own.address(), nccl.all.address(), nccl.stream().cu_stream().cast());
            // SAFETY: `own` fitted its buffer, and the other has as much for each process. Only this stream uses them.
            check("gather", unsafe {
                sys::ncclAllGather(from as _, to as _, own.len(), ncclUint8, nccl.communicator, stream)
            })
        })?;
        self.wait()?;
        Ok(copy(&self.side, self.all.view().slice(0, all.len())?, all.into())?)
    }

    fn pass(&mut self, run: &mut Run, exchange: &Exchange, steps: usize) -> Result<()> {
        let failed = failed_to("order the streams");
        self.ready
            .record(cudarc_0_19::stream(&self.gpu))
            .and_then(|()| self.stream().wait(&self.ready))
            .map_err(&failed)?;
        self.grouped(|nccl| {
            for (shift, transfer) in
                exchange.iter().flat_map(|shift| shift.transfers.iter().map(move |one| (shift, one)))
            {
                // Rows are padded alike on all GPUs, so planes travel with their padding.
                let span = |planes: &std::ops::Range<usize>| {
                    run.view_planes(transfer.level, transfer.shot, planes.clone()).map(span)
                };
                // SAFETY: the side stream has waited for the grids' earlier work. The inner part of the pass writes other
                // grids and depends on no halo, and all later work waits below. A failure aborts NCCL's kernels.
                unsafe {
                    shift.to.map_or(Ok(()), |to| nccl.send(span(&transfer.sent)?, to))?;
                    shift.from.map_or(Ok(()), |from| nccl.receive(span(&transfer.received)?, from))?;
                }
            }
            Ok(())
        })?;
        advance(run, steps, |_| Ok(cudarc_0_19::stream(&self.gpu).wait(self.last()).map_err(failed)?))
    }

    fn wait(&mut self) -> Result<()> {
        self.wait_for(self.last())
    }

    fn close(mut self: Box<Self>) {
        // SAFETY: its operations have ended, and it is not used again.
        unsafe { sys::ncclCommDestroy(std::mem::replace(&mut self.communicator, ptr::null_mut())) };
    }

    fn abort(self: Box<Self>, _: &Error) {}
}

/// Aborts it, unless it was closed.
impl Drop for Nccl {
    fn drop(&mut self) {
        if !self.communicator.is_null() {
            // SAFETY: it is not used again.
            unsafe { sys::ncclCommAbort(self.communicator) };
            // Its kernels give up now, and must have done so before the grids are freed.
            let _ = self.side.synchronize();
        }
    }
}
