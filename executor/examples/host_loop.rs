//! A simulation loop on host data: Metropolis sampling of matrices with weight det(A)² exp(−‖A‖² / 2).
//!
//! The host proposes and accepts moves, and a plan takes the determinants of all the walkers at once.
//!
//! ```sh
//! cargo run -p executor --example host_loop
//! ```

use executor::{Device, Error, Plan};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64;

const PLAN: &str = r#"Plan(
    sizes: { "walkers": 1, "n": 1 },
    inputs: { "a": (shape: ["walkers", "n", "n"]) },
    steps: {
        "lu": Getrf(a: "a"),
        "log_det": Logdet(factor: "lu"),
        "log_weight": Expr("2 * log_det.log_abs - sum(a * a, (-2, -1)) / 2"),
    },
    outputs: ["log_weight"],
)"#;

const WALKERS: usize = 1024;
const N: usize = 4;
const STEPS: usize = 1000;

fn main() -> Result<(), Error> {
    // Everything slow happens here, once.
    let mut run = Plan::parse(PLAN)?.size("walkers", WALKERS).size("n", N).prepare(&Device::auto(0))?;
    let (a, log_weight) = (run.input::<f64>("a")?, run.output::<f64>("log_weight")?);
    if let Some(reason) = run.fallback() {
        println!("on the CPU: {reason}");
    }

    let mut rng = Pcg64::seed_from_u64(1);
    let (mut state, mut weights) = (vec![0.0; WALKERS * N * N], vec![f64::NEG_INFINITY; WALKERS]);
    let (mut proposal, mut proposed_weights) = (state.clone(), weights.clone());
    for _ in 0..STEPS {
        proposal.iter_mut().zip(&state).for_each(|(new, old)| *new = old + rng.random_range(-0.7..0.7));
        run.write(a, &proposal)?;
        run.replay()?;
        match run.read(log_weight, &mut proposed_weights) {
            // A singular proposal has weight 0, and is rejected below.
            Err(Error::Failed(failure)) => println!("{failure}"),
            other => other?,
        }
        for (walker, (weight, &proposed)) in weights.iter_mut().zip(&proposed_weights).enumerate() {
            if rng.random::<f64>().ln() < proposed - *weight {
                let matrix = walker * N * N..(walker + 1) * N * N;
                state[matrix.clone()].copy_from_slice(&proposal[matrix]);
                *weight = proposed;
            }
        }
    }

    // The weight has degree 2n, so ‖A‖² is chi-squared with n² + 2n degrees of freedom.
    let mean = state.iter().map(|x| x * x).sum::<f64>() / WALKERS as f64;
    println!("mean ‖A‖² = {mean:.1}, and in theory {}", N * N + 2 * N);
    Ok(())
}
