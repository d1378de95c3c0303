use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=messages.proto");
    let files = protox::compile(["messages.proto"], [".", "../../storage"])?;
    prost_build::Config::new()
        .extern_path(".tidemark.records", "::tidemark_storage::records")
        .compile_fds(files)?;
    Ok(())
}
