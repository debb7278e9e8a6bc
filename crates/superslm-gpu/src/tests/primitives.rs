//! Each function of `fixed.wgsl` and `scale.wgsl` against its Rust twin.

use std::io::Write;

use superslm_core::fixed::{self, LIMIT};
use superslm_core::{Levels, Scale, curves, without_waiting};
use wgpu::BufferUsages;

use super::CONFIG;
use crate::GpuDevice;
use crate::connection::Connection;
use crate::pipelines::{WRITE, bind_layout, module, pipeline, pipeline_layout};
use crate::source::{Extras, primitives};
use crate::ticket::Ticket;

type Four = [i32; 4];
type Operation = fn(Scale, Scale) -> Scale;

struct Bench {
    connection: Connection,
    extras: Extras,
}

impl Bench {
    /// If there is no GPU, CI fails and anyone else is told.
    fn open(packed_dots: bool) -> Option<Self> {
        let Some(device) = GpuDevice::list().into_iter().next() else {
            assert!(std::env::var_os("CI").is_none(), "CI needs a GPU driver");
            std::io::stderr().write_all(b"\n*** SKIPPED a test of WGSL primitives: no GPU driver ***\n").unwrap();
            return None;
        };
        let connection = without_waiting(Connection::open(&device, 1, false, Default::default())).unwrap().unwrap();
        Some(Self { connection, extras: Extras { packed_dots, subgroups: false, unrolled: false } })
    }

    /// Checks that `body`, given the four words of each case as `a` to `d`, returns what `twin` does.
    #[track_caller]
    fn agrees(&self, body: &str, cases: impl Iterator<Item = Four>, twin: impl Fn(Four) -> Four) {
        let cases: Vec<Four> = cases.collect();
        let connection = &self.connection;
        let text = format!(
            "{}
            @group(0) @binding(0) var<storage, read_write> cases: array<Ints>;
            fn flat(s: Scale) -> Ints {{ return Ints(i32(s.mantissa), s.exponent, 0, 0); }}
            fn run(a: i32, b: i32, c: i32, d: i32) -> Ints {{ {body} }}
            @compute @workgroup_size(64)
            fn main(@builtin(global_invocation_id) id: vec3<u32>) {{
                if id.x < {}u {{
                    let words = cases[id.x];
                    cases[id.x] = run(words.x, words.y, words.z, words.w);
                }}
            }}",
            primitives(&CONFIG, self.extras),
            cases.len(),
        );
        let group_layout = bind_layout(connection, &[WRITE]).unwrap();
        let layout = pipeline_layout(connection, &[&group_layout]).unwrap();
        let pipeline = connection.create(0, |device| pipeline(device, &layout, &module(device, text), "main", None));
        let size = size_of_val(&cases[..]) as u64;
        let buffer = connection.storage("cases", size).unwrap();
        let staging = connection.buffer("results", size, BufferUsages::MAP_READ | BufferUsages::COPY_DST).unwrap();
        let (group, staging) = (connection.bind(&group_layout, &[&buffer]).unwrap(), staging.get().unwrap());
        connection.write(&buffer, 0, bytemuck::cast_slice(&cases)).unwrap();
        let (mut encoder, ticket) = (connection.encoder().unwrap(), Ticket::new());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        pass.set_pipeline(&pipeline.unwrap());
        pass.set_bind_group(0, &group.get().unwrap(), &[]);
        pass.dispatch_workgroups(cases.len().div_ceil(64) as u32, 1, 1);
        drop(pass);
        encoder.copy_buffer_to_buffer(&buffer.get().unwrap(), 0, &staging, 0, size);
        ticket.map_on_submit(&mut encoder, &staging, size);
        connection.submit(Some(encoder.finish()), &ticket).and_then(|()| connection.wait(&ticket)).unwrap();
        let results: Vec<Four> = bytemuck::pod_collect_to_vec(&staging.get_mapped_range(..).unwrap());
        for (case, result) in cases.into_iter().zip(results) {
            assert_eq!(result, twin(case), "{case:?}");
        }
    }
}

/// Every pair of values at and beside a power of two, and then random values of every size.
fn cases() -> impl Iterator<Item = Four> {
    let near_powers = (0..32).flat_map(|bit| [-1, 0, 1].map(|offset| (1i32 << bit).wrapping_add(offset)));
    let edges: Vec<i32> = near_powers.flat_map(|value| [value, value.wrapping_neg()]).collect();
    let mut state = 1u64;
    let mut random = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 32) as i32 >> (state >> 27 & 31)
    };
    let mut cases: Vec<Four> = edges.iter().flat_map(|&a| edges.iter().map(move |&b| [a, b, 0, 0])).collect();
    cases.iter_mut().for_each(|case| (case[2], case[3]) = (random(), random()));
    cases.extend((0..60_000).map(|_| [(); 4].map(|()| random())));
    cases.into_iter()
}

/// Two scales, as mantissas and exponents.
fn scales() -> impl Iterator<Item = Four> {
    cases().map(|[a, b, c, d]| [a & 0x3fff | 0x4000, c % 70, b & 0x3fff | 0x4000, d % 70])
}

fn scale(mantissa: i32, exponent: i32) -> Scale {
    Scale::new(mantissa as u64, exponent)
}

fn flat(scale: Scale) -> Four {
    [scale.mantissa(), scale.exponent(), 0, 0]
}

/// The result of `run`, and its clamps as four lanes would count them.
fn counted(run: impl Fn(&mut u32) -> i32, lanes: u32) -> Four {
    let mut clamps = 0;
    [run(&mut clamps), (clamps * lanes) as i32, 0, 0]
}

#[test]
fn rounding_and_clamping() {
    let Some(bench) = Bench::open(false) else { return };
    bench.agrees(
        "return Ints(bits(u32(a)), i32(shift_for(c)), i32(peak(Ints(a, b, c, d))), 0);",
        cases().map(|case| case.map(|v| v.max(-i32::MAX))),
        |case| {
            [
                fixed::bits(case[0] as u32) as i32,
                fixed::shift_for(case[2]) as i32,
                case.map(i32::abs).into_iter().fold(0, i32::max),
                0,
            ]
        },
    );
    let shifts = cases().flat_map(|[a, _, c, _]| [[a, -c.rem_euclid(32), 0, 0], [a >> (c & 31), c & 31, 0, 0]]);
    bench.agrees("return shift(Ints(a), b);", shifts, |[a, b, ..]| [fixed::shift(a, b); 4]);
    let matmuls =
        || cases().flat_map(|[a, b, c, _]| [1, 31, 32, 33, 62, 1 + c.rem_euclid(62)].map(|count| [a, b, count, 0]));
    let fitting =
        matmuls().filter(|&[a, b, count, _]| ((i64::from(a) * i64::from(b)) >> count).abs() < i32::MAX.into());
    bench.agrees("return mul_shift(Ints(a), Ints(b), u32(c));", fitting, |[a, b, c, _]| {
        [fixed::mul_shift(a, b, c as u32); 4]
    });
    let body = "let held = mul_shift_clamped(Ints(a), Ints(b), u32(c)); return Ints(held.w, i32(clamps), 0, 0);";
    bench.agrees(body, matmuls(), |[a, b, c, _]| counted(|clamps| fixed::mul_shift_clamped(a, b, c as u32, clamps), 4));
    let body = "let held = clamped(Ints(a + b)); return Ints(held.y, i32(clamps), 0, 0);";
    let within = cases().map(|case| case.map(|value| value.clamp(-LIMIT, LIMIT)));
    bench.agrees(body, within, |[a, b, ..]| counted(|clamps| fixed::add_clamped(a, b, clamps), 4));
}

#[test]
fn curves() {
    let Some(bench) = Bench::open(false) else { return };
    let distances = (0..34 << 10).map(|n| [0, 1, 2, 3].map(|lane| 4 * n + lane)).chain(cases());
    bench.agrees("return exp2_negative(bitcast<Words>(Ints(a, b, c, d)));", distances, |case| {
        case.map(|d| curves::exp2_negative(d as u32))
    });
    let gates = (-1 << 17..1 << 17).map(|n| [0, 3, 6, 9].map(|lane| 13 * n + lane));
    let gates = gates.chain(cases().map(|case| case.map(|value| value.clamp(-LIMIT, LIMIT))));
    let gates: Vec<Four> = gates.collect();
    for (name, twin) in [
        ("silu", curves::silu as fn(i32) -> i32),
        ("gelu", curves::gelu),
        ("gelu_erf", curves::gelu_erf),
        ("sigmoid", curves::sigmoid),
    ] {
        bench.agrees(&format!("return {name}(Ints(a, b, c, d));"), gates.iter().copied(), |case| case.map(twin));
    }
}

#[test]
fn scale_operations() {
    let Some(bench) = Bench::open(false) else { return };
    let exponents = || cases().map(|[a, b, c, _]| [a, b, c % 200, 0]);
    bench.agrees("return flat(scale_of(u32(a), c));", exponents(), |[a, _, c, _]| {
        flat(Scale::new((a as u32).into(), c))
    });
    let sums = || cases().map(|[a, b, ..]| [a & i32::MAX, b & 0xff_ffff, 0, 0]);
    bench.agrees("return flat(scale_of_wide(u32(a), u32(b)));", sums(), |[a, b, ..]| {
        flat(Scale::new(((a as u64) << 16) + b as u64, 0))
    });
    for levels in [Levels::Narrow, Levels::Middling, Levels::Wide, Levels::Head] {
        let body = format!(
            "let size = scale_for_peak(u32(a), {}u); return Ints(flat(size).xy, round_to(Ints(a, -a, 0, 0), size).xy);",
            levels as u32
        );
        bench.agrees(&body, sums().map(|[a, ..]| [a.min(1 << 30), 0, 0, 0]), |[a, ..]| {
            let scale = Scale::for_peak(a as u32, levels);
            let (multiplier, exponent) = scale.reciprocal();
            let [up, down] = [a, -a].map(|value| fixed::mul_shift(value, multiplier, fixed::shift_for(exponent)));
            [scale.mantissa(), scale.exponent(), up, down]
        });
    }
    let operations: [(&str, Operation); 5] = [
        ("scale_add(x, y)", |x, y| x + y),
        ("scale_mul(x, y)", |x, y| x * y),
        ("scale_div(x, y)", |x, y| x / y),
        ("scale_sqrt(x)", |x, _| x.sqrt()),
        ("times_power(x, d)", |x, y| x.times_power(y.exponent())),
    ];
    for (call, twin) in operations {
        let body = format!("let x = Scale(u32(a), b); let y = Scale(u32(c), d); return flat({call});");
        bench.agrees(&body, scales(), |[a, b, c, d]| flat(twin(scale(a, b), scale(c, d))));
    }
    let body =
        "let inverse = scale_reciprocal(Scale(u32(a), b)); return Ints(inverse.multiplier, inverse.exponent, 0, 0);";
    bench.agrees(body, scales(), |[a, b, ..]| [scale(a, b).reciprocal().0, scale(a, b).reciprocal().1, 0, 0]);
    let body = "let held = scale_to_fixed(Scale(u32(a), b), 24); return Ints(held, i32(clamps), 0, 0);";
    bench.agrees(body, scales(), |[a, b, ..]| counted(|clamps| scale(a, b).to_fixed(24, clamps), 1));
}

#[test]
fn packing_and_dot_products() {
    for packed_dots in [false, true] {
        let Some(bench) = Bench::open(packed_dots) else { return };
        let words = || cases().chain([[0x8080_8080u32 as i32; 4], [0x7f7f_7f7f, 0x8080_8080u32 as i32, 0, 0]]);
        let narrow = |word: i32| bytemuck::cast::<_, [i8; 4]>(word).map(i32::from);
        let wide = |word: i32| bytemuck::cast::<_, [i16; 2]>(word).map(i32::from);
        let dot = |a: &[i32], b: &[i32]| a.iter().zip(b).fold(0i32, |sum, (a, b)| sum.wrapping_add(a * b));
        bench.agrees("return unpack_narrow(u32(a));", words(), |[a, ..]| narrow(a));
        let body = "return Ints(dot_narrow(Words(u32(a)), Words(u32(b))).z, dot_wide(Words(u32(a)), Words(u32(b))).z,
                                i32(pack_narrow(Ints(a, b, c, d))), i32(pack_wide(a, b)));";
        bench.agrees(body, words(), |case @ [a, b, ..]| {
            let packed = [bytemuck::cast(case.map(|value| value as i8)), bytemuck::cast([a as i16, b as i16])];
            [dot(&narrow(a), &narrow(b)), dot(&wide(a), &wide(b)), packed[0], packed[1]]
        });
    }
}
