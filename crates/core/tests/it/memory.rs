//! Buffers, copies and scratch, on both devices.

use purlin_core::internal::{Scratch, copy, fill_bytes};
use purlin_core::{Cpu, Device, Error, Gpu, PlanOptions, Result, View, ViewMut};

fn buffers(device: &impl Device) -> Result<()> {
    let mut buffer = device.zeros::<u16>(5)?;
    assert_eq!(buffer.to_vec()?, [0; 5]);
    assert_eq!(View::from(&buffer).address() % 64, 0);
    buffer.write(&[1, 2, 3, 4, 5])?;
    fill_bytes(device, ViewMut::from(&mut buffer).slice(1, 1)?, 0xab)?;
    // The source is dropped while the copy may still be queued.
    copy(device, (&device.upload(&[8u16, 9])?).into(), ViewMut::from(&mut buffer).slice(3, 2)?)?;
    assert_eq!(buffer.to_vec()?, [1, 0xabab, 3, 8, 9]);
    assert!(buffer.write(&[1]).is_err() && buffer.read(&mut [0; 6]).is_err());
    assert!(device.upload::<f64>(&[])?.to_vec()?.is_empty());
    assert!(matches!(device.zeros::<u8>(1 << 59), Err(Error::OutOfMemory { .. })));
    assert!(matches!(device.zeros::<f64>(usize::MAX), Err(Error::TooLarge { .. })));
    device.synchronize()
}

fn scratch(device: &impl Device) -> Result<()> {
    let mut owned = Scratch::new(device, 1000, &PlanOptions::new())?;
    let view = owned.get(None)?;
    assert_eq!((view.address() % 256, view.len()), (0, 1000));

    let mut lent = Scratch::new(device, 1000, &PlanOptions::new().caller_scratch())?;
    let (asked, mut buffer) = (lent.bytes(), device.zeros::<u8>(2000)?);
    assert!(lent.get(None).is_err());
    assert!(lent.get(Some(ViewMut::from(&mut buffer).slice(0, asked - 1)?)).is_err());
    for offset in 0..256 {
        let supplied = ViewMut::from(&mut buffer).slice(offset, asked)?;
        let room = supplied.address()..=supplied.address() + (asked - 1000) as u64;
        let view = lent.get(Some(supplied))?;
        assert!(view.address() % 256 == 0 && room.contains(&view.address()) && view.len() == 1000);
    }
    assert_eq!(Scratch::new(device, 0, &PlanOptions::new().caller_scratch())?.get(None)?.len(), 0);
    Ok(())
}

#[test]
fn buffers_and_scratch_on_the_cpu() -> Result<()> {
    buffers(&Cpu::new()).and(scratch(&Cpu::new()))
}

#[test]
#[ignore = "needs a GPU"]
fn buffers_and_scratch_on_a_gpu() -> Result<()> {
    let gpu = Gpu::new(0)?;
    buffers(&gpu).and(scratch(&gpu))
}
