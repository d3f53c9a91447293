/// With a thousand streams most time goes to cache and page-table misses, of which this allocator
/// causes fewer.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    paribench::command_line()
}
