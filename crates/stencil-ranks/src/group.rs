//! The processes, and how they come to one outcome for each call.
#![forbid(unsafe_code)]

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use purlin_stencil::{AnyDevice, Run};

use crate::error::{Error, Result};
use crate::halos::Exchange;

/// The bytes of a message's first round, which is all that most take.
pub(crate) const FIRST_BYTES: usize = 256;
/// Those of each later round.
pub(crate) const CHUNK_BYTES: usize = 1 << 18;

/// What a message's last byte says that it is.
const VALUE: u8 = 0;
const FAILURE: u8 = 1;
const FAREWELL: u8 = 2;

/// MPI or NCCL. After a failure it is only aborted.
pub(crate) trait Transport {
    /// Fills `all` with each process's `own`. They have one length, of at most [`CHUNK_BYTES`].
    fn all_gather(&mut self, own: &[u8], all: &mut [u8]) -> Result<()>;

    /// Sends the halos on their way, and calls [`advance`] meanwhile.
    fn pass(&mut self, run: &mut Run, exchange: &Exchange, steps: usize) -> Result<()>;

    /// Waits for the halos that are still on their way, so that nothing else on the device waits for another process.
    fn wait(&mut self) -> Result<()>;

    /// Ends it together with the other processes.
    fn close(self: Box<Self>);

    /// Ends it alone, so that the others fail too.
    fn abort(self: Box<Self>, reason: &Error);
}

/// Makes so many steps, and calls `arrive` before any needs a halo. More than those of a pass cannot be split.
pub(crate) fn advance(run: &mut Run, steps: usize, arrive: impl FnOnce(&mut Run) -> Result<()>) -> Result<()> {
    if steps <= run.steps_per_pass() {
        run.advance_split(steps, arrive)
    } else {
        arrive(run).and_then(|()| Ok(run.advance(steps)?))
    }
}

/// The processes that share a grid, as one of them sees them. Clones are cheap.
///
/// Dropping it and its slabs tells the others, and waits until they hear of that in their next call or drop.
#[derive(Clone)]
pub struct Group(Rc<Member>);

struct Member {
    rank: usize,
    size: usize,
    device: AnyDevice,
    /// Or why it has ended.
    transport: RefCell<Result<Box<dyn Transport>>>,
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} of {} on {:?}", self.rank(), self.size(), self.device())
    }
}

impl Group {
    pub(crate) fn new(transport: impl Transport + 'static, rank: usize, size: usize, device: AnyDevice) -> Self {
        Self(Rc::new(Member { rank, size, device, transport: RefCell::new(Ok(Box::new(transport))) }))
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.0.rank
    }

    /// How many processes there are.
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// Where this process's slabs are.
    pub fn device(&self) -> &AnyDevice {
        &self.0.device
    }

    pub(crate) fn with_transport(&self, work: impl FnOnce(&mut dyn Transport) -> Result<()>) -> Result<()> {
        self.0.with_transport(work)
    }

    /// Each process's bytes, unless one has an error instead.
    pub(crate) fn share(&self, own: Result<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let (mut message, failure) = match own {
            Ok(bytes) => (bytes, None),
            Err(error) => (error.to_string().into_bytes(), Some(error)),
        };
        message.push(if failure.is_some() { FAILURE } else { VALUE });
        let messages = self.0.gather(&message);
        failure.map_or(Ok(()), Err)?;
        let open = |(rank, mut message): (usize, Vec<u8>)| match message.pop() {
            Some(VALUE) => Ok(message),
            _ => Err(Error::Peer { rank, reason: String::from_utf8_lossy(&message).into() }),
        };
        messages?.into_iter().enumerate().map(open).collect()
    }

    /// `own`, unless any process has an error.
    pub(crate) fn settle<T>(&self, own: Result<T>) -> Result<T> {
        self.share(own.as_ref().map(|_| Vec::new()).map_err(Error::clone))?;
        own
    }

    /// Starts each collective call, with its description or the error in its arguments. So no process goes on alone.
    pub(crate) fn agree(&self, call: Result<String>) -> Result<()> {
        let calls = self.share(call.map(String::into_bytes))?;
        let text = |rank: usize| String::from_utf8_lossy(&calls[rank]).into();
        let odd = calls.iter().position(|call| *call != calls[0]);
        odd.map_or(Ok(()), |rank| Err(Error::Disagreement { first: text(0), rank, other: text(rank) }))
    }
}

impl Member {
    fn with_transport(&self, work: impl FnOnce(&mut dyn Transport) -> Result<()>) -> Result<()> {
        let outcome = work(self.transport.borrow_mut().as_deref_mut().map_err(|error| error.clone())?);
        outcome.inspect_err(|error| self.abort(error))
    }

    fn abort(&self, reason: &Error) {
        if let Ok(transport) = self.transport.replace(Err(reason.clone())) {
            transport.abort(reason);
        }
    }

    /// Each process's message. If one is a farewell, the transport ends.
    fn gather(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        const LEN: usize = size_of::<u64>();
        let length = |framed: &[u8]| bytemuck::pod_read_unaligned::<u64>(&framed[..LEN]) as usize;
        let own = [&((LEN + own.len()) as u64).to_ne_bytes(), own].concat();
        let (mut messages, mut sent, mut longest) = (vec![Vec::new(); self.size], 0, FIRST_BYTES);
        while sent < longest {
            let bytes = if sent == 0 { FIRST_BYTES } else { CHUNK_BYTES.min(longest - sent) };
            let (mut chunk, mut all) =
                (own[own.len().min(sent)..own.len().min(sent + bytes)].to_vec(), vec![0; bytes * self.size]);
            chunk.resize(bytes, 0);
            self.with_transport(|transport| transport.all_gather(&chunk, &mut all))?;
            for (message, chunk) in messages.iter_mut().zip(all.chunks(bytes)) {
                let whole = length(if sent == 0 { chunk } else { message });
                message.extend(&chunk[..bytes.min(whole - message.len())]);
                longest = longest.max(whole);
            }
            sent += bytes;
        }
        messages.iter_mut().for_each(|message| drop(message.drain(..LEN)));
        let Some(rank) = messages.iter().position(|message| message == &[FAREWELL]) else { return Ok(messages) };
        let error = Error::transport(format_args!("process {rank} has left the group"));
        if let Ok(transport) = self.transport.replace(Err(error.clone())) {
            transport.close();
        }
        Err(error)
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.abort(&Error::transport("it has panicked"));
        } else {
            // It always ends the transport, with an error that nobody is left to hear.
            let _ = self.gather(&[FAREWELL]);
        }
    }
}
