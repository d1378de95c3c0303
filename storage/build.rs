use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=records.proto");
    prost_build::Config::new().compile_fds(protox::compile(["records.proto"], ["."])?)?;
    Ok(())
}
