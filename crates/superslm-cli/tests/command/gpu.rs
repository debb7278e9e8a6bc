//! The commands that report on a GPU.

use std::fs;

use serde_json::Value;
use superslm_core::synthetic::{SYNTHETIC, layers, random_packed_model};
use superslm_format::Config;
use superslm_tests::gpu;

use crate::Desk;

#[test]
fn bench_counts_dispatches_and_readbacks_and_devices_shows_ids() {
    let (desk, Some(device)) = (Desk::new(), gpu()) else { return };
    assert!(desk.stdout(&["devices"]).contains(&format!("id {:04x}:{:04x}", device.vendor_id(), device.device_id())));
    fs::write(desk.path("int4.sslm"), random_packed_model(&Config { layers: layers(9), ..SYNTHETIC })).unwrap();
    let figures = desk.json(&["bench", "int4.sslm", "--backend", "gpu", "--prefill", "0", "--decode", "4", "--json"]);
    let [layers, dispatches, bytes] =
        ["layers", "dispatches_per_token", "readback_bytes_per_token"].map(|name| figures[name].as_f64().unwrap());
    assert!(layers == 9.0 && (7.0 * layers..=7.0 * layers + 8.0).contains(&dispatches), "{figures}");
    assert!(0.0 < bytes && bytes <= 4096.0, "{figures}");
}

#[test]
fn certify_refuses_a_bad_device_or_output_before_any_work() {
    let desk = Desk::new();
    desk.fails(&["certify", "--device", "99"], "there is no GPU 99");
    desk.fails(&["certify", "-o", "nowhere/card.json"], "there is no folder nowhere");
    for folder in ["new/", "new/.", "new/.."] {
        desk.fails(&["certify", "-o", folder], "it names a folder");
    }
}

#[test]
#[ignore = "a software driver is slow over it; .ci/gpu runs it"]
fn certify_writes_a_report() {
    let (desk, Some(device)) = (Desk::new(), gpu()) else { return };
    assert!(desk.stdout(&["certify"]).ends_with("wrote superslm-card.json\n"));
    let report: Value = serde_json::from_slice(&fs::read(desk.path("superslm-card.json")).unwrap()).unwrap();
    assert!(report["passed"] == true && report["gpu"]["vendor_id"] == device.vendor_id());
    assert_eq!(report["gpu"]["checks"].as_array().unwrap().len(), 3);
    for figures in [&report["int8"], &report["int4"]] {
        for name in ["prefill_tps", "decode_tps", "cast_of_4_tps", "share_of_bandwidth"] {
            assert!(figures[name].as_f64().unwrap() > 0.0, "{name}");
        }
        for (work, matmul) in [("prefill_kernels", "Tile"), ("decode_kernels", "Stream")] {
            let is_matmul = |kernel: &&Value| kernel["kernel"].as_str().unwrap().starts_with(matmul);
            assert_eq!(figures[work].as_array().unwrap().iter().filter(is_matmul).count(), 4, "{}", figures[work]);
        }
    }
}
