//! This machine's ceilings on `THREADS` threads, as JSON: bytes read a second, and each tier's exact multiply-adds.
//! Arguments may name the ones to measure.

use std::hint::black_box;
use std::time::Instant;

use superslm::Kernel;
use superslm_tests::bench::rounds;

/// The best of some rounds, in each of which every thread does `work` and says how much that was.
fn rate(threads: usize, work: impl Fn(usize, usize) -> usize + Sync) -> f64 {
    let round = |round| {
        let (start, work) = (Instant::now(), &work);
        let done: usize = std::thread::scope(|scope| {
            let all: Vec<_> = (0..threads).map(|thread| scope.spawn(move || work(round, thread))).collect();
            all.into_iter().map(|thread| thread.join().unwrap()).sum()
        });
        done as f64 / start.elapsed().as_secs_f64()
    };
    (0..rounds(18)).map(round).fold(0.0, f64::max)
}

/// Some CPUs read fastest in one stream, and others in several.
fn read_rate(threads: usize) -> f64 {
    let mut memory = memmap2::MmapMut::map_anon(384 << 20).unwrap();
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    memory.fill(1);
    rate(threads, |round, thread| {
        let (lines, streams) = (memory.as_chunks::<64>().0, 1 << (round % 6));
        let share = lines.chunks_exact(lines.len() / threads).nth(thread).unwrap();
        let (length, mut sum) = (share.len() / streams, 0);
        (0..length).for_each(|index| (0..streams).for_each(|stream| sum ^= share[stream * length + index][0]));
        black_box(sum);
        size_of_val(share)
    })
}

/// Runs nothing but independent multiplies, and says how many products of two bytes they are worth.
#[cfg(target_arch = "x86_64")]
fn multiply(kernel: Kernel) -> usize {
    const TURNS: usize = 8_000_000;
    macro_rules! twelve_a_turn {
        ($($instruction:literal),*) => {
            // SAFETY: the tier is one that the CPU has, and only registers that a call may change are touched.
            unsafe {
                std::arch::asm!(
                    "2:", ".irp sum, 2,3,4,5,6,7,8,9,10,11,12,13", $($instruction,)* ".endr", "dec rcx", "jnz 2b",
                    "vzeroupper", inout("rcx") TURNS => _, clobber_abi("sysv64"), options(nomem, nostack),
                )
            }
        };
    }
    match kernel {
        Kernel::Avx512 => twelve_a_turn!(r"vpdpbusd zmm\sum, zmm0, zmm0"),
        Kernel::AvxVnni => twelve_a_turn!(r"{{vex}} vpdpbusd ymm\sum, ymm0, ymm0"),
        // Without VNNI an exact product takes half of a 16-bit multiply, however it is arranged.
        Kernel::Avx2 => twelve_a_turn!("vpmaddwd ymm1, ymm0, ymm0", r"vpaddd ymm\sum, ymm\sum, ymm1"),
        _ => return 0,
    }
    let products = match kernel {
        Kernel::Avx512 => 64,
        Kernel::AvxVnni => 32,
        _ => 16,
    };
    12 * TURNS * products
}

#[cfg(not(target_arch = "x86_64"))]
fn multiply(_: Kernel) -> usize {
    0
}

fn main() {
    let threads = std::env::var("THREADS").map_or(2, |count| count.parse().unwrap());
    let names: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_wanted = |name: &str| names.is_empty() || names.iter().any(|wanted| wanted == name);
    let tiers = Kernel::available().filter(|kernel| is_wanted(kernel.name()));
    let tiers = tiers.map(|kernel| (kernel.name(), rate(threads, |_, _| multiply(kernel))));
    let all = is_wanted("bytes").then(|| ("bytes", read_rate(threads))).into_iter().chain(tiers);
    println!("{{{}}}", all.map(|(name, rate)| format!(r#""{name}": {rate:.0}"#)).collect::<Vec<_>>().join(", "));
}
