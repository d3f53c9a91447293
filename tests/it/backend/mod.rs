//! Talking to servers, and starting them.

mod bodies;
mod dialects;
mod failures;
mod gateways;
mod launching;
mod secrets;
mod transports;
mod triton;
mod trtllm;
