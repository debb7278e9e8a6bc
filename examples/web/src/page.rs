//! The parts of `index.html`. Text only ever enters it as text nodes, so nothing that a model says is markup.

use std::error::Error;

use wasm_bindgen::prelude::*;
use wasm_bindgen_futures::{JsFuture, spawn_local};
use web_sys::js_sys::{Promise, Uint8Array};
use web_sys::{Element, Event, HtmlFieldSetElement, HtmlInputElement, HtmlSelectElement, Window};

/// What the status line says after an action.
pub(crate) type Outcome = Result<String, Box<dyn Error>>;

fn window() -> Window {
    web_sys::window().unwrap_throw()
}

fn part<T: JsCast>(id: &str) -> T {
    window().document().and_then(|document| document.get_element_by_id(id)).unwrap_throw().unchecked_into()
}

/// Runs `action` at each such event, with the controls locked meanwhile.
pub(crate) fn on<F: Future<Output = Outcome> + 'static>(id: &str, event: &str, action: fn() -> F) {
    let listener = Closure::<dyn Fn(Event)>::new(move |event: Event| {
        event.prevent_default();
        show("Working…", true);
        spawn_local(async move { rest(&action().await.unwrap_or_else(|error| format!("Failed: {error}"))) });
    });
    part::<Element>(id)
        .add_event_listener_with_callback(event, listener.into_js_value().unchecked_ref())
        .unwrap_throw();
}

pub(crate) fn rest(status: &str) {
    show(status, false);
    line().focus().unwrap_throw();
}

fn show(status: &str, is_locked: bool) {
    part::<Element>("status").set_text_content(Some(status));
    part::<HtmlFieldSetElement>("controls").set_disabled(is_locked);
}

pub(crate) fn line() -> HtmlInputElement {
    part("line")
}

pub(crate) fn wants_gpu() -> bool {
    part::<HtmlSelectElement>("backend").value() == "gpu"
}

pub(crate) async fn chosen_file() -> Result<Option<Vec<u8>>, Box<dyn Error>> {
    let Some(file) = part::<HtmlInputElement>("file").files().and_then(|files| files.get(0)) else { return Ok(None) };
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(file.size() as usize).map_err(|_| "the file is too large for a page")?;
    let read = JsFuture::from(file.array_buffer()).await.map_err(|_| "the file cannot be read")?;
    let read = Uint8Array::new(&read);
    bytes.resize(read.length() as usize, 0);
    read.copy_to(&mut bytes);
    Ok(Some(bytes))
}

pub(crate) fn clear_log() {
    part::<Element>("log").set_text_content(None);
}

/// Gives the function that adds text to it.
pub(crate) fn add_bubble(class: &str) -> impl Fn(&str) {
    let bubble = window().document().unwrap_throw().create_element("p").unwrap_throw();
    bubble.set_class_name(class);
    part::<Element>("log").append_child(&bubble).unwrap_throw();
    move |text| {
        if !text.is_empty() {
            bubble.append_with_str_1(text).unwrap_throw();
        }
    }
}

pub(crate) async fn next_frame() {
    _ = JsFuture::from(Promise::new(&mut |resolve, _| _ = window().request_animation_frame(&resolve))).await;
}

/// In milliseconds.
pub(crate) fn now() -> f64 {
    window().performance().unwrap_throw().now()
}
