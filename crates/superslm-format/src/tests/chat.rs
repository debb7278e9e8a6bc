use super::fixture::{chat_format, model, wrapper};
use crate::chat::Role::{Assistant, System, User};
use crate::chat::*;

/// Renders a message at a time, as the library does. Plain text stands in brackets.
fn render(layout: &ChatLayout, messages: &[(Role, &[Part<'_>])], asks: bool) -> String {
    let (mut position, mut text) = (Position::Start, String::new());
    for (index, &(role, parts)) in messages.iter().enumerate() {
        let mut renderer = Renderer::new(layout, position);
        renderer.message(&Message { role, parts: parts.to_vec() }, char::is_whitespace);
        if asks && index + 1 == messages.len() {
            renderer.generation_prompt();
        }
        position = renderer.position();
        text += &shown(renderer.pieces());
    }
    text
}

fn shown(pieces: Vec<Piece<'_>>) -> String {
    let show =
        |piece: Piece<'_>| if let Piece::Plain(text) = piece { format!("[{text}]") } else { piece.text().into() };
    pieces.into_iter().map(show).collect()
}

const A: &[Part<'_>] = &[Part::Text("a")];

fn folding() -> ChatLayout {
    let folded =
        Wrapper { open: "--\n".to_owned(), trim: Trim { end: true, ..Trim::default() }, ..wrapper("user", false) };
    ChatLayout { folded_user: Some(folded), ..chat_format().layout }
}

#[test]
fn each_role_has_its_wrapper_and_generated_tokens_are_closed_by_the_next_message() {
    let layout = chat_format().layout;
    assert_eq!([System, User, Assistant].map(Role::name), ["system", "user", "assistant"]);
    assert_eq!(render(&layout, &[(User, A)], true), "<none><user>[a]</user>Say:");
    assert_eq!(
        render(&layout, &[(System, A), (Assistant, A)], false),
        "<system>[a]</system><assistant>[a]</assistant>"
    );
    let generated = [(Assistant, &[Part::Generated][..]), (User, A)];
    assert_eq!(render(&layout, &generated[..1], false), "<none><assistant>");
    assert_eq!(render(&layout, &generated, false), "<none><assistant></assistant><user>[a]</user>");
}

#[test]
fn parts_are_trimmed_as_one_text() {
    let (layout, parts) = (chat_format().layout, [" ", "\u{1c} a ", " b\u{1f}", "\n"].map(Part::Text));
    assert_eq!(render(&layout, &[(System, &parts)], false), "<system>[][a ][ b][]</system>");
    let asked = |facts| render(&layout, &[(User, &[Part::Context(facts), Part::Text(" a ")])], false);
    assert_eq!([asked(""), asked("Rain.")], ["<none><user>[ a ]</user>", "<none><user>[Rain.][\n\n][ a ]</user>"]);
}

#[test]
fn the_separator_is_left_out_only_before_the_first_message() {
    let user = Wrapper { open: "|<user>".to_owned(), ..wrapper("user", false) };
    let layout = ChatLayout { separator: "|".to_owned(), user, ..chat_format().layout };
    assert_eq!(render(&layout, &[(User, A), (User, A)], false), "<none><user>[a]</user>|<user>[a]</user>");
    assert_eq!(render(&layout, &[(System, A), (User, A)], false), "<system>[a]</system>|<user>[a]</user>");
}

#[test]
fn a_system_prompt_is_folded_only_into_a_user_message_that_follows_it() {
    let after_system = |role, text| render(&folding(), &[(System, A), (role, &[Part::Text(text)]), (User, A)], false);
    assert_eq!(after_system(User, " b "), "<system>[a]--\n[ b]</user><user>[a]</user>");
    assert_eq!(after_system(User, " "), "<system>[a]--[]</user><user>[a]</user>");
    assert_eq!(after_system(Assistant, "b"), "<system>[a]</system><assistant>[b]</assistant><user>[a]</user>");
}

#[test]
fn raw_text_closes_a_system_prompt_but_not_a_reply() {
    use Position::*;
    let layout = folding();
    for (before, expected, after) in
        [(Start, "[x]", BetweenMessages), (InSystem, "</system>[x]", BetweenMessages), (InReply, "[x]", InReply)]
    {
        let mut renderer = Renderer::new(&layout, before);
        renderer.raw([Piece::Plain("x")]);
        assert_eq!((renderer.position(), &*shown(renderer.pieces())), (after, expected));
    }
}

#[test]
fn a_format_depends_on_thinking_if_more_than_its_generation_prompt_does() {
    let depends = |change: fn(&mut ChatLayout)| {
        let mut format = chat_format();
        change(&mut format.thinking.as_mut().unwrap().layout);
        format.depends_on_thinking()
    };
    assert!(!depends(|_| {}) && !ChatFormat::default().depends_on_thinking());
    assert!(depends(|layout| layout.no_system.clear()) && depends(|layout| layout.assistant.open.clear()));
    let texts: String = chat_format().texts().collect();
    assert!(texts.starts_with("<none>Say:<system></system><user>") && texts.ends_with("</assistant>()"), "{texts}");
}

#[test]
fn a_tool_format_is_stored_whole_unless_its_calls_are_ambiguous() {
    let with = |tools| ChatFormat { layout: ChatLayout { tools: Some(tools), ..folding() }, thinking: None };
    for flags in 0..16 {
        let mut tools = folding().tool_format().into_owned();
        tools.declaration.close.take_if(|_| flags & 1 == 0);
        tools.declaration.notation = Notation { indent: 4, margin: 2, ..Notation::PYTHON };
        (tools.declaration.is_function_only, tools.results.is_quoted) = (flags & 2 != 0, flags & 4 != 0);
        if flags & 8 != 0 {
            tools.calls = CallFormat::python("<", ">");
        }
        let format = with(tools.clone());
        assert_eq!(model().with("CHAT.0", &format.to_bytes()).model().chat_format(), Some(&format));
        tools.calls.before_value.clear();
        model().with("CHAT.0", &with(tools).to_bytes()).is_refused("could be read in two ways");
    }
}

#[test]
fn the_section_is_whole_and_bounded() {
    for flags in 0..48 {
        let mut format = ChatFormat { layout: ChatLayout { separator: "|".to_owned(), ..folding() }, ..chat_format() };
        format.layout.user.trim = Trim { start: flags & 1 != 0, end: flags & 2 != 0, first_lines: flags & 8 != 0 };
        format.layout.skipped_system = [Skipped::Nothing, Skipped::Empty, Skipped::Blank][flags / 16];
        format.thinking.take_if(|_| flags & 4 == 0);
        assert_eq!(model().with("CHAT.0", &format.to_bytes()).model().chat_format(), Some(&format));
    }
    let long = ChatFormat { layout: ChatLayout { no_system: "a".repeat(16_385), ..folding() }, thinking: None };
    model().with("CHAT.0", &long.to_bytes()).is_refused("the chat format is 16385, but must be from 0 to 16384");
    model().word("CHAT.0", 0, 6).is_refused("a flag of the chat format is 3, but must be from 0 to 2");
    model().word("CHAT.0", 0, 14).is_refused("a flag of the chat format is 14, but must be from 0 to 13");
    model().length("CHAT.0", 10).is_refused("a text of the chat format is 6, but must be from 0 to 2");
    model().word("CHAT.0", 2, -1).is_refused("section CHAT.0 is not UTF-8");
    model().edit("CHAT.0", |bytes| bytes.push(0)).is_refused("section CHAT.0 has bytes past its end");
    [3, 7].into_iter().for_each(|length| model().length("CHAT.0", length).is_refused("section CHAT.0 ends early"));
}
