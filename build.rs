//! Generates the gRPC code, compiles the C++ sources, and tells the binary where libtorch is.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

use prost::Message;

const SERVICES: [&str; 2] = ["verifier", "admin"];
const EXT_PROC: &str = "src/api/gateway/ext_proc/external_processor.proto";
const SHIM: &str = "src/device/shim.cpp";
const CPU_KERNELS: [&str; 3] = [
    "src/device/cpu/attention.cpp",
    "src/device/cpu/block_linear.cpp",
    "src/device/cpu/linear.cpp",
];
/// The instruction sets that the kernels are compiled for, beside plain C++, with their flags.
const X86_ISAS: [(&str, &[&str]); 2] = [
    ("avx2", &["-mavx2", "-mfma"]),
    ("avx512", &["-mavx512bw", "-mavx512vnni", "-mfma", "-mprefer-vector-width=512"]),
];

fn main() -> Result<(), Box<dyn Error>> {
    generate_grpc()?;
    generate_ext_proc()?;
    link_libtorch()
}

fn generate_grpc() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    // Each listener's reflection shows only its own service.
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let compile = |services: &[&str]| {
        protox::compile(services.iter().map(|name| format!("spanwatch/v1/{name}.proto")), ["proto"])
    };
    for service in SERVICES {
        fs::write(out_dir.join(format!("{service}.bin")), compile(&[service])?.encode_to_vec())?;
    }

    // Messages gain fields over time, which must not break the programs that build them.
    let mut builder =
        tonic_prost_build::configure().build_server(false).type_attribute(".", "#[non_exhaustive]");
    for message in ["Report", "Span", "Evidence", "Token", "Model"] {
        builder = builder
            .type_attribute(format!(".spanwatch.v1.{message}"), "#[derive(serde::Serialize)]");
    }
    builder
        .field_attribute("Report.coverage", r#"#[serde(serialize_with = "super::coverage_name")]"#)
        .field_attribute("Span.kind", r#"#[serde(serialize_with = "super::kind_name")]"#)
        .field_attribute("Span.kind", r#"#[serde(skip_serializing_if = "super::is_unspecified")]"#)
        .field_attribute("Span.evidence", r#"#[serde(skip_serializing_if = "Option::is_none")]"#)
        .compile_fds(compile(&SERVICES)?)?;

    // One message is the same on the wire as a stream of one. As a stream, a `Check` can be
    // admitted before it is read, and is timed, limited and counted by the code that `Verify` has.
    let mut servers = compile(&SERVICES)?;
    let services = servers.file.iter_mut().flat_map(|file| &mut file.service);
    for method in services.flat_map(|service| &mut service.method) {
        method.client_streaming = Some(method.client_streaming() || method.name() == "Check");
    }
    fs::create_dir_all(out_dir.join("servers"))?;
    tonic_prost_build::configure()
        .build_client(false)
        .extern_path(".spanwatch.v1", "crate::proto")
        .out_dir(out_dir.join("servers"))
        .compile_fds(servers)?;
    Ok(())
}

fn generate_ext_proc() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={EXT_PROC}");
    let descriptors = protox::compile([EXT_PROC], ["."])?;
    Ok(tonic_prost_build::configure().build_client(false).compile_fds(descriptors)?)
}

fn link_libtorch() -> Result<(), Box<dyn Error>> {
    for file in [SHIM, "src/device/cuda_graph.h", "src/device/cpu"] {
        println!("cargo::rerun-if-changed={file}");
    }
    let libraries = PathBuf::from(env::var("DEP_TCH_LIBTORCH_LIB")?);
    let mut compiler = cc::Build::new();
    // Without OpenMP, ATen's parallel_for runs on one thread.
    compiler.cpp(true).std("c++17").debug(false).flag("-fopenmp");
    compiler
        .clone()
        .flag("-isystem")
        .flag(libraries.with_file_name("include"))
        .file(SHIM)
        .try_compile("spanwatch_shim")?;
    let is_x86 = env::var("CARGO_CFG_TARGET_ARCH")? == "x86_64";
    for (isa, flags) in X86_ISAS.into_iter().filter(|_| is_x86).chain([("portable", &[][..])]) {
        // Each set needs a folder of its own, since an object file is named after its source.
        let out_dir = PathBuf::from(env::var("OUT_DIR")?).join(isa);
        let mut kernels = compiler.clone();
        kernels
            .opt_level(3)
            .flags(["-ffp-contract=fast", "-fno-math-errno"])
            .flags(flags)
            .define("ISA", isa);
        kernels.out_dir(out_dir).files(CPU_KERNELS).try_compile(&format!("spanwatch_{isa}"))?;
    }

    // First the copy that `make install` puts beside the binary, then the one built against.
    println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN/../lib/spanwatch/torch/lib");
    // A binary that is shipped must not load libraries from a folder that anyone might create.
    println!("cargo::rerun-if-env-changed=RELOCATABLE");
    if env::var_os("RELOCATABLE").is_none() {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{}", libraries.display());
    }
    Ok(())
}
