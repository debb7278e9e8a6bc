use std::io::Write;

use anyhow::Result;
use superslm::{Error, GpuDevice};

pub(crate) fn execute(out: &mut impl Write) -> Result<()> {
    let devices = GpuDevice::list();
    if devices.is_empty() {
        crate::progress::note(Error::NoGpu);
    }
    for (index, device) in devices.iter().enumerate() {
        let (vendor, chip) = (device.vendor_id(), device.device_id());
        writeln!(
            out,
            "{index}  {device}, id {vendor:04x}:{chip:04x}{}",
            if device.is_software() { ", software" } else { "" }
        )?;
    }
    Ok(())
}
