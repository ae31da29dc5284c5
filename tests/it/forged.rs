//! Files that make no sense though their checksums hold: a seeded sample, and what fuzzing found.

use logweir::Compression;

use crate::support::forgery::try_forgery;
use crate::support::{effort, specimen};

#[test]
fn no_forged_file_causes_a_panic() {
    let original = specimen::crashed(Compression::Lz4);
    for seed in 0..150 * effort() {
        let mut rng = fastrand::Rng::with_seed(seed);
        let plan: Vec<_> = (0..rng.usize(8..27)).map(|_| rng.u8(..)).collect();
        println!("{plan:?}");
        try_forgery(&original, &plan);
    }
}
