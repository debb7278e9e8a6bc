//! An index of 100,000 passages with all-MiniLM-L6-v2, on one thread: a search, its slices, and the memory.

use std::time::Duration;

use superslm::{Budget, Embedder, Index};
use superslm_core::random::split_mix;
use superslm_format::{Bytes, IndexFile, StoredPassage};
use superslm_tests::Meter;
use superslm_tests::bench::{Times, rounds};

#[global_allocator]
static ALLOCATOR: Meter = Meter;

const PASSAGES: u32 = 100_000;
const QUERY: &str = "Who was the last smith of the mine in Emberfall?";

/// Thirty words. As in real text, a word is about as common as one over its rank, and the query's are among them.
fn passage(id: u32) -> String {
    let known =
        [(1, "the"), (2, "of"), (4, "in"), (8, "was"), (40, "who"), (200, "last"), (900, "mine"), (3000, "smith")];
    let word = |place: u64| {
        let rank = 50_000f64.powf((split_mix(u64::from(id) << 8 | place) >> 40) as f64 / f64::from(1 << 24)) as u32;
        known.iter().find(|known| known.0 == rank).map_or_else(|| format!("w{rank} "), |known| format!("{} ", known.1))
    };
    (0..30).map(word).collect()
}

/// The vectors are random, since embedding so many passages would take minutes.
fn file(embedder: &Embedder, texts: &[String]) -> Vec<u8> {
    let mut head = *IndexFile::new(Bytes::new(Index::new(embedder).save().unwrap()).unwrap()).unwrap().head();
    let passages = Vec::from_iter((0..).zip(texts).map(|(id, text)| StoredPassage { id, text, tags: "" }));
    let mut codes = (0..).map(|count| split_mix(count) as i8 / 2);
    head.next_id = PASSAGES;
    IndexFile::write(Vec::new(), head, &passages, &mut |vector| vector.fill_with(|| codes.next().unwrap())).unwrap()
}

fn main() {
    let embedder = &superslm_tests::minilm().expect("the benchmark needs all-MiniLM-L6-v2").embedder;
    let wordless = file(embedder, &vec![String::new(); PASSAGES as usize]);
    let (size, bytes) = (wordless.len(), std::sync::Arc::<[u8]>::from(wordless));
    let held = Meter::watch(|| Index::load(embedder, bytes.clone()).unwrap()).1.peak;
    let [in_file, in_memory] = [size, held].map(|bytes| bytes / PASSAGES as usize);
    println!("a passage, beyond its text and words: {in_file} bytes in the file, {in_memory} in memory");

    let bytes = file(embedder, &Vec::from_iter((0..PASSAGES).map(passage)));
    let [mut load, mut query, mut whole] = std::array::from_fn(|_| Times::default());
    let (index, mut steps) = (load.of(|| Index::load(embedder, bytes).unwrap()), Vec::new());
    for _ in 0..rounds(101) {
        query.of(|| embedder.embed([QUERY]).unwrap().finish().unwrap());
        whole.of(|| index.search(QUERY).unwrap().finish().unwrap());
        let (mut job, mut is_working) = (index.search(QUERY).unwrap(), true);
        while is_working {
            let start = std::time::Instant::now();
            is_working = job.step(&mut Budget::time(Duration::from_micros(500))).unwrap().is_working();
            steps.push(start.elapsed());
        }
    }
    steps.sort();
    println!("load: {:.2?}", load.median());
    println!("search: {:.2?}, of which embedding the query takes about {:.2?}", whole.median(), query.median());
    println!("under a budget of 0.5 ms, the 99th-percentile step: {:.2?}", steps[steps.len() * 99 / 100]);
}
