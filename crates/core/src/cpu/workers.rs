//! Tasks that need working memory, and the threads that share them out.
#![forbid(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering};

use super::vector::MAX_LANES;
use super::{Cpu, for_each_chunk};
use crate::element::DType;
use crate::error::Result;
use crate::operand::Output;
use crate::view::ViewMut;

/// Up to a fixed number of threads, each with a room of its own in a plan's scratch.
#[derive(Debug, Clone)]
pub struct Workers {
    cpu: Cpu,
    tasks: usize,
    count: usize,
    room_len: usize,
}

impl Workers {
    /// At most `threads` workers for `tasks` tasks, each of which needs `room_len` f32 values.
    pub fn new(cpu: &Cpu, threads: usize, tasks: usize, room_len: usize) -> Self {
        let room_len = room_len.max(1).next_multiple_of(MAX_LANES);
        Self { cpu: cpu.clone(), tasks, count: threads.min(tasks), room_len }
    }

    /// The task that a thread most likely takes after this one.
    pub fn likely_after(&self, task: usize) -> Option<usize> {
        Some(task + self.count).filter(|&next| next < self.tasks)
    }

    /// The size of all rooms together.
    pub fn scratch_bytes(&self) -> usize {
        self.count * self.room_len * size_of::<f32>()
    }

    /// Calls `task` once for each index, with a room that starts on a cache line and holds anything.
    ///
    /// `scratch` is what [`Scratch::get`](crate::scratch::Scratch::get) returns for [`Self::scratch_bytes`].
    pub fn run(&self, scratch: ViewMut<'_>, task: &(dyn Fn(usize, &mut [f32]) + Sync)) -> Result<()> {
        let (scratch, len) = (scratch.reinterpret(DType::F32)?, self.count * self.room_len);
        let mut rooms = Output::bind("scratch", scratch, &self.cpu, DType::F32, [len])?;
        // Tasks are taken one by one, so a thread that wakes late or runs slowly just takes fewer.
        let next = AtomicUsize::new(0);
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&index| index < self.tasks);
        for_each_chunk(&self.cpu, rooms.host_mut(), self.room_len, |_, room| {
            while let Some(index) = take() {
                task(index, room);
            }
        });
        Ok(())
    }
}
