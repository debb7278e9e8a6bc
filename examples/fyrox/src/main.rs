//! One talking character, as a Fyrox plug-in. `gatekeeper.rs` has all that touches SuperSLM.

#![forbid(unsafe_code)]

mod gatekeeper;
mod screen;

use fyrox::dpi::LogicalSize;
use fyrox::engine::GraphicsContextParams;
use fyrox::engine::executor::Executor;
use fyrox::event_loop::EventLoop;
use fyrox::window::WindowAttributes;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let size = LogicalSize::new(screen::WIDTH, screen::HEIGHT);
    let window_attributes = WindowAttributes::default().with_title("The Gate").with_inner_size(size);
    let parameters = GraphicsContextParams { window_attributes, ..Default::default() };
    let mut executor = Executor::from_params(Some(EventLoop::new()?), parameters);
    executor.add_plugin(gatekeeper::Gatekeeper::default());
    executor.run();
    Ok(())
}
