//! Talking to servers, and starting them.

mod bodies;
mod dialects;
mod dynamo;
mod failures;
mod gateways;
mod launching;
mod logprob_limits;
mod secrets;
mod transports;
mod triton;
mod trtllm;
