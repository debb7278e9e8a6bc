use naga::back::{hlsl, msl, spv};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use superslm_format::Config;

use super::CONFIG;
use crate::layout::Layout;
use crate::source::{Extras, shaders};

#[test]
fn every_shader_translates_to_spir_v_hlsl_and_msl() {
    for config in [CONFIG, Config { head_dim: 128, ..CONFIG }, superslm_core::synthetic::HYBRID] {
        for (optional, is_packed) in [(false, false), (false, true), (true, false), (true, true)] {
            let extras = Extras { packed_dots: optional, subgroups: optional, unrolled: optional };
            for shader in shaders(&config, is_packed, &Layout::new(&config, false, superslm_core::LONG_BATCH), extras) {
                let text = &shader.text;
                let module =
                    naga::front::wgsl::parse_str(text).unwrap_or_else(|error| panic!("{}", error.emit_to_string(text)));
                let capabilities = if optional { Capabilities::SUBGROUP } else { Capabilities::empty() };
                let info = Validator::new(ValidationFlags::all(), capabilities).validate(&module);
                let info = info.unwrap_or_else(|error| panic!("{}", error.emit_to_string(text)));

                let options = spv::Options { lang_version: (1, 3), ..Default::default() };
                assert_eq!(spv::write_vec(&module, &info, &options, None).unwrap()[0], 0x0723_0203);

                // Shader model 5.1 is FXC's, which has neither packed dot products nor subgroups.
                let shader_model = if optional { hlsl::ShaderModel::V6_4 } else { hlsl::ShaderModel::V5_1 };
                let (options, mut hlsl) = (hlsl::Options { shader_model, ..Default::default() }, String::new());
                let written =
                    hlsl::Writer::new(&mut hlsl, &options, &Default::default()).write(&module, &info, None).unwrap();
                assert_eq!(written.entry_point_names.into_iter().flatten().count(), module.entry_points.len());
                assert_eq!(hlsl.contains("dot4add_i8packed"), optional);

                let options = msl::Options { lang_version: (2, 1), ..Default::default() };
                let (_, written) = msl::write_string(&module, &info, &options, &Default::default()).unwrap();
                assert_eq!(written.entry_point_names.into_iter().flatten().count(), module.entry_points.len());
            }
        }
    }
}
