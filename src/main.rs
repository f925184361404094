// Loading a large project is mostly small allocations, at which the C libraries are slow, and musl most of all.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    orch::main()
}
