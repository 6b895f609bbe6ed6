//! Runs the binary's GPU path on the CPU, by preloading `cuda_stand_in.cpp`.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::stdout;

const SOURCE: &str = "tests/service/support/cuda_stand_in.cpp";
pub const LIBTORCH: &str = env!("LIBTORCH");

/// It takes half a minute to compile, so it is kept for as long as its source stays the same.
static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let inputs = (fs::read(SOURCE).unwrap(), LIBTORCH);
    let version = BuildHasherDefault::<DefaultHasher>::default().hash_one(inputs);
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("stand-in-{version:x}.so"));
    if !library.exists() {
        let draft = library.with_extension("part");
        let mut compiler = Command::new("c++");
        compiler.args(["-std=c++17", "-shared", "-fPIC", SOURCE, "-o"]).arg(&draft);
        compiler.args([format!("-isystem{LIBTORCH}/include"), format!("-L{LIBTORCH}/lib")]);
        compiler.args([&format!("-Wl,-rpath,{LIBTORCH}/lib"), "-ltorch_cpu", "-lc10"]);
        stdout(compiler.output().unwrap());
        fs::rename(draft, &library).unwrap();
    }
    library
});

/// For a server's settings.
pub fn stand_in() -> (&'static str, &'static str) {
    ("LD_PRELOAD", LIBRARY.to_str().unwrap())
}
