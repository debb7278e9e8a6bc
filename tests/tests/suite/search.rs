//! Indexes.

use std::collections::BTreeMap;

use superslm::{Budget, Embedder, Error, Hit, Index, Kernel, Model, Passage, Query};
use superslm_core::random::split_mix;
use superslm_core::synthetic::embedder;
use superslm_tests::minilm;

use crate::{digits, sliced, tiny_embedder};

fn search(index: &Index, query: impl Into<Query>) -> Vec<Hit> {
    index.search(query).unwrap().finish().unwrap()
}

fn ids(hits: &[Hit]) -> Vec<u32> {
    hits.iter().map(|hit| hit.id().unwrap()).collect()
}

fn index_of(embedder: &Embedder, texts: impl IntoIterator<Item: Into<Passage>>) -> Index {
    let index = Index::new(embedder);
    texts.into_iter().for_each(|text| _ = index.add(text).unwrap());
    index
}

#[test]
fn a_passage_is_found_by_its_meaning_or_by_a_name_that_means_nothing() {
    let Some(minilm) = minilm() else { return };
    let texts = ["The smith sells blades.", "Xarvoth guards the gate.", "Xorvath guards the gate.", "It often rains."];
    let index = index_of(&minilm.embedder, texts);
    for (query, best) in
        [("Where can I buy a sword?", 0), ("XÀRVOTH's job", 1), ("xorvath", 2), ("Is the weather wet?", 3)]
    {
        assert_eq!(ids(&search(&index, query))[0], best, "{query}");
    }
    assert!(search(&index, "How are you?")[0].score() < 0.2);
}

#[test]
fn a_tie_goes_to_the_lower_id_and_a_query_sees_only_its_share() {
    let tags = [&["guards", "thieves"][..], &[], &["thieves"], &["guard"]];
    let index = index_of(&tiny_embedder(), tags.map(|tags| Passage::new("gold").tags(tags.to_vec())));
    let all = Query::new("gold").top(9);
    assert_eq!(ids(&search(&index, all.clone())), [0, 1, 2, 3]);
    for (tags, known) in [(&[][..], &[1][..]), (&["guards"], &[0, 1]), (&["guard", "thieves"], &[0, 1, 2, 3])] {
        assert_eq!(ids(&search(&index, all.clone().tags(tags.to_vec()))), known);
    }
}

/// Enough passages for several shards, and enough removals to have those joined.
#[test]
fn an_index_that_has_been_changed_finds_what_a_new_one_does() {
    let (embedder, mut kept) = (tiny_embedder(), BTreeMap::new());
    let (index, query) = (Index::new(&embedder), Query::new("7 of 12").top(50));
    let found = |index: &Index| {
        Vec::from_iter(search(index, query.clone()).iter().map(|it| (it.text().to_owned(), it.score())))
    };
    for round in 0..3u64 {
        for number in 0..1500 {
            let text = format!("{} of {}", split_mix(round << 32 | number) % 97, number % 31);
            kept.insert(index.add(&text).unwrap(), text);
        }
        index.step(&mut Budget::layers(300)).unwrap();
        let (under_way, before) = (index.search(query.clone()).unwrap(), index_of(&embedder, kept.values()));
        kept.retain(|&id, _| split_mix(u64::from(id) + round).is_multiple_of(5) || !index.remove(id));
        assert!(sliced(under_way, 1).iter().map(Hit::text).eq(search(&before, query.clone()).iter().map(Hit::text)));
        assert_eq!((index.len(), found(&index)), (kept.len(), found(&index_of(&embedder, kept.values()))));
    }
    assert!((0..4501).all(|id| index.get(id).as_ref() == kept.get(&id)) && !index.remove(4500));
    let loaded = Index::load(&embedder, index.save().unwrap()).unwrap();
    assert_eq!((search(&loaded, query.clone()), loaded.add("new").unwrap()), (search(&index, query), 4500));
}

#[test]
fn the_file_and_the_results_are_the_same_on_every_tier_and_in_the_background() {
    let tiers = Kernel::available().map(|kernel| Model::builder().kernel(kernel));
    let mut outcomes = tiers.chain([Model::builder().background(2)]).map(|builder| {
        let index = index_of(&builder.load_embedder(embedder()).unwrap(), (0..40).map(digits));
        (sliced(index.search(Query::new("314").top(40)).unwrap(), 1), index.save().unwrap())
    });
    let first = outcomes.next().unwrap();
    assert!(outcomes.all(|other| other == first));
}

#[test]
fn a_loaded_index_needs_no_work_and_one_of_another_embedder_is_refused_or_rebuilt() {
    let (own, other) = (tiny_embedder(), Embedder::load(embedder()).unwrap());
    let texts = [Passage::new("one").tags(["a"]), Passage::new("two")];
    let saved = index_of(&own, texts.clone()).save().unwrap();
    let mut budget = Budget::layers(1);
    assert!(!Index::load(&own, saved.clone()).unwrap().step(&mut budget).unwrap().is_working() && !budget.is_spent());
    assert!(matches!(Index::load(&other, saved.clone()), Err(Error::OtherEmbedder)));
    assert!(Index::rebuild(&other, saved.clone()).unwrap().save().unwrap() == index_of(&other, texts).save().unwrap());
    assert!(matches!(Index::load(&own, saved[..saved.len() - 1].to_vec()), Err(Error::Format(_))));
    assert!(search(&Index::load(&own, Index::new(&own).save().unwrap()).unwrap(), "one").is_empty());
}

#[test]
fn a_document_is_cut_at_paragraphs_and_then_at_sentences_however_it_was_saved() {
    let (embedder, long) = (tiny_embedder(), format!("{}. ", digits(50)).repeat(3));
    let cut = |text: String| {
        let index = Index::new(&embedder);
        Vec::from_iter(index.add_document(text).unwrap().map(|id| index.get(id).unwrap()))
    };
    let text =
        format!("{long}\n\n{}\n# Mines\n## Old\nShut.\nWet.\n\n\nDeep\n## Lost\n## New\n\n#1\n\n# End", digits(130));
    let clean = cut(text.clone());
    assert_eq!(clean[..4], [&long[..103], &long[..51], &digits(128), &digits(130)[128..]]);
    assert_eq!(clean[4..], ["Mines: Old: Shut.\nWet.", "Mines: Old: Deep", "Mines: Lost", "Mines: New: #1", "End"]);
    let (outer, quoted) = (digits(60), format!("「{}。」", digits(70)));
    assert_eq!(cut(format!("# {outer}\n## 123\nx")), ["123: x"]);
    assert_eq!(cut(quoted.repeat(2)), [&*quoted; 2]);
    for ending in ["\r\n", "\r", " \t\n"] {
        assert_eq!(cut(format!("\u{feff}{}", text.replace('\n', ending))), clean);
    }
}

#[test]
fn what_is_past_a_limit_is_refused_and_changes_nothing() {
    let index = index_of(&tiny_embedder(), ["one"]);
    for tags in [vec![String::new()], vec![digits(129)], vec!["a\nb".into()], (1..66).map(digits).collect()] {
        assert!(index.add(Passage::new("two").tags(&tags)).is_err());
        assert!(index.search(Query::new("two").tags(tags)).is_err());
    }
    assert!([0, 1025].iter().all(|&top| index.search(Query::new("one").top(top)).is_err()));
    assert!(matches!(index.add_document(digits((16 << 20) + 1)), Err(Error::OutOfRange { .. })));
    assert_eq!((index.len(), index.add("two").unwrap()), (1, 1));
}
