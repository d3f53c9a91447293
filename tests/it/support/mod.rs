//! Scripted servers and a folder to run the binary in.

pub mod dialects;
pub mod faulty_engine;
pub mod hostile;
pub mod language_model;
pub mod launcher;
pub mod own_requests;
pub mod rounding_model;
pub mod server;
pub mod solver;
pub mod task_rows;
pub mod tokenizer;
pub mod toy_engine;
pub mod triton;
pub mod trtllm;
pub mod workspace;

pub mod agent_routes;
pub mod sight;
