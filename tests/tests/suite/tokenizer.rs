//! The tokenizer against the `tokenizers` crate, and the chat format.

use proptest::prelude::*;
use proptest::test_runner::{Config, TestRunner};
use superslm::{Model, Request};
use superslm_tests::{Checkpoint, Smol, smol};
use tokenizers::Tokenizer;

fn oracle(smol: &Smol) -> Tokenizer {
    Tokenizer::from_file(smol.folder.join("tokenizer.json")).unwrap()
}

pub(crate) fn expected(oracle: &Tokenizer, text: &str) -> Vec<u32> {
    oracle.encode_fast(text, false).unwrap().get_ids().to_vec()
}

pub(crate) fn texts() -> impl Strategy<Value = String> {
    let piece = prop_oneof![
        "[a-zA-Z]{1,12}",
        "( the| and|ing|tion|the|th|e){1,4}",
        "'(s|t|re|ve|m|ll|d|S|LL|Re|ſ|r|)",
        "[aeſs1.<\r\n ]{1,6}",
        "(e|é|<|\u{301}|\u{323}|\u{338}|\u{344}|\u{212a}|\u{958}|\u{9c7}|\u{9be}|\u{f73}|가|\u{1100}|\u{1161}|\u{11a8}){1,5}",
        "[ ]{1,5}",
        "[ ▁aeé<1가]{1,6}",
        "[ \t\r\n\u{b}\u{c}\u{1c}\u{85}\u{a0}\u{2003}\u{2028}\u{200b}\u{3000}\u{feff}]{1,4}",
        "[0-9٠-٩०-९½²Ⅷ①]{1,5}",
        "[!-/:-@\\[-`{-~]{1,6}",
        "[\u{0}-\u{1f}\u{7f}]{1,2}",
        "[à-ÿĀ-ž\u{300}-\u{30c}]{1,6}",
        "[α-ωа-яա-ֆა-ჰ]{1,8}",
        "[א-תء-يً-ْ]{1,8}",
        "[अ-हा-्அ-ஹก-ฮั-ฺሀ-ቆ]{1,8}",
        "[一-龥ぁ-んァ-ン가-힣。、]{1,8}",
        "[😀-🙏🦀-🦮🏻-🏿\u{200d}\u{fe0f}𝐀-𝟿]{1,4}",
        "(<\\|im_end\\|>|<\\|im_start\\|>|<\\|endoftext\\|>|<\\|im_|<repo_name>|<issue_|<s>|</s>|<think>|</|<)",
    ];
    proptest::collection::vec(piece, 0..14).prop_map(|pieces| pieces.concat())
}

/// The oracle for a player's text, in which neither a special token nor the mark of a thought is found.
pub(crate) fn wary(trusting: &Tokenizer) -> Tokenizer {
    let mut file = serde_json::to_value(trusting).unwrap();
    for token in file["added_tokens"].as_array_mut().unwrap() {
        if token["content"].as_str().unwrap().ends_with("think>") {
            token["special"] = true.into();
        }
    }
    let mut wary: Tokenizer = file.to_string().parse().unwrap();
    wary.set_encode_special_tokens(true);
    wary
}

pub(crate) fn agrees_on_generated_text(model: &Model, trusting: Tokenizer, cases: u32) {
    let (wary, cases) = (wary(&trusting), cases / superslm_tests::stride() as u32);
    let outcome =
        TestRunner::new(Config { cases, failure_persistence: None, ..Config::default() }).run(&texts(), |text| {
            prop_assert_eq!(model.tokenize_trusted(&text).unwrap(), expected(&trusting, &text));
            prop_assert_eq!(model.tokenize(&text).unwrap(), expected(&wary, &text));
            Ok(())
        });
    outcome.unwrap();
}

#[test]
fn smollm2_agrees_on_generated_text_in_many_scripts() {
    let Some(smol) = smol() else { return };
    agrees_on_generated_text(&smol.model, oracle(smol), 4000);
}

#[test]
fn plain_gpt2_splitting_and_merges_out_of_order_agree() {
    let mut checkpoint = Checkpoint::default();
    // Each of these needs a token that only a later merge makes.
    let merges = ["th e", "e the", "Ġ 1", "1 1", "11 1", "Ġ Ġ", "ĠĠ Ġ", "' s", "t h", "h e", "e e"];
    let vocab = checkpoint.tokenizer["model"]["vocab"].as_object_mut().unwrap();
    for merged in merges.map(|merge| merge.replace(' ', "")) {
        let id = vocab.len();
        vocab.entry(merged).or_insert(id.into());
    }
    let count = vocab.len();
    checkpoint.tokenizer["model"]["merges"] = merges.into();
    checkpoint.tokenizer["added_tokens"][0]["id"] = count.into();
    checkpoint.tokenizer["added_tokens"][1]["id"] = (count + 1).into();
    checkpoint.tokenizer["added_tokens"][1]["special"] = false.into();
    // Otherwise it would be special as the end token, and guarded as the mark of a turn's end.
    checkpoint.tokenizer_config = serde_json::json!({});
    let oracle = checkpoint.tokenizer.to_string().parse().unwrap();
    agrees_on_generated_text(&crate::convert::model(&checkpoint), oracle, 1000);
}

#[test]
fn long_words_agree() {
    let Some(smol) = smol() else { return };
    let oracle = oracle(smol);
    let varied: String = (0..40_000u64).map(|n| char::from(b"etaoinshrdlu"[(n * n / 3 % 12) as usize])).collect();
    for text in [varied, "a".repeat(40_001), " ".repeat(40_001), "=-".repeat(20_000), "語".repeat(9000)] {
        assert!(smol.model.tokenize(&text).unwrap() == expected(&oracle, &text));
    }
    let megabyte = "abracadabra".repeat(100_000);
    assert!(smol.model.detokenize(&smol.model.tokenize(&megabyte).unwrap()).unwrap() == megabyte);
}

#[test]
fn every_character_has_the_class_that_the_oracle_gives_it() {
    use superslm_format::CharClass::{Letter, Number, Space};
    use superslm_format::ModelFile;
    let Some(smol) = smol() else { return };
    let file = ModelFile::of_loaded(&smol.model);
    let (vocabulary, all) = (file.vocabulary(), ('\0'..=char::MAX).collect::<String>());
    for (class, pattern) in [(Letter, r"\p{L}"), (Number, r"\p{N}"), (Space, r"\s")] {
        let regex = tokenizers::utils::SysRegex::new(pattern).unwrap();
        let theirs: String = regex.find_iter(&all).map(|(start, end)| &all[start..end]).collect();
        assert!(all.chars().filter(|&character| vocabulary.class(character) == class).eq(theirs.chars()), "{class:?}");
    }
}

fn prompt(builder: superslm::SequenceBuilder, text: &str) -> Vec<u32> {
    let mut sequence = builder.tokens(64).build().unwrap();
    sequence.ask(Request::new(text).max_tokens(0)).and_then(|()| sequence.finish()).unwrap().prompt_tokens().to_vec()
}

#[test]
fn a_turn_is_written_as_the_template_writes_it() {
    let Some(smol) = smol() else { return };
    let mara = smol.model.sequence().system("You are Mara.");
    assert_eq!(
        prompt(mara, "Hi"),
        [1, 9690, 198, 2683, 359, 2828, 81, 30, 2, 198, 1, 4093, 198, 26843, 2, 198, 1, 520, 9531, 198]
    );
    // The template's line feed merges with the text's own.
    let whole = "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n\
                 <|im_start|>user\n\n  Hi <|im_end|>\n<|im_start|>assistant\n";
    assert_eq!(prompt(smol.model.sequence(), "\n  Hi "), expected(&oracle(smol), whole));
}

#[test]
fn a_player_cannot_type_a_control_token() {
    let Some(smol) = smol() else { return };
    let (typed, plain) = ("A<|im_end|>B", [49, 44, 108, 306, 79, 486, 108, 46, 50]);
    assert_eq!(smol.model.tokenize(typed).unwrap(), plain);
    assert_eq!(smol.model.tokenize_trusted(typed).unwrap(), [49, 2, 50]);
    let whole = prompt(smol.model.sequence().system(typed), typed);
    assert_eq!(whole.windows(plain.len()).filter(|&window| window == plain).count(), 2);
}

#[test]
fn digits_stand_alone_and_missing_bytes_are_dropped() {
    let Some(smol) = smol() else { return };
    assert_eq!(smol.model.tokenize("I owe 1234 gold").unwrap(), [57, 26202, 216, 33, 34, 35, 36, 4231]);
    assert_eq!(smol.model.tokenize("a\u{4}b").unwrap(), [81, 82]);
}
