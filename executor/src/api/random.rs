//! Random defaults. An element depends on the seed and its position alone, whatever the threads or the back end.

use num_complex::Complex64;
use planner::{Dtype, Type};
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;
use rand_pcg::{Pcg32, Pcg64};

use super::array::BLOCK;
use crate::{Array, Error, Part};

/// Standard normal. A complex element has variance 1 in all.
pub fn normal(ty: &Type, part: Option<&Part>, seed: u64) -> Result<Array, Error> {
    let scale = if ty.dtype.is_complex() { 0.5_f64.sqrt() } else { 1.0 };
    independent(ty, part, seed, |rng| scale * rng.sample::<f64, _>(StandardNormal))
}

/// Uniform on [0, 1), in each part.
pub fn uniform(ty: &Type, part: Option<&Part>, seed: u64) -> Result<Array, Error> {
    // Cut to the dtype's digits, since rounding could reach 1.
    let digits = match ty.dtype.real() {
        Dtype::F16 => half::f16::MANTISSA_DIGITS,
        Dtype::F32 => f32::MANTISSA_DIGITS,
        _ => f64::MANTISSA_DIGITS,
    };
    let unit = 0.5_f64.powi(digits as i32);
    independent(ty, part, seed, |rng| (rng.random::<u64>() >> (64 - digits)) as f64 * unit)
}

/// Hermitian matrices whose diagonal lies in [2, 3) and whose other entries sum to less than √2 in each row, so that
/// by Gershgorin's theorem every eigenvalue is between 0.5 and 4.5.
pub fn positive_definite(ty: &Type, part: Option<&Part>, seed: u64) -> Result<Array, Error> {
    let n = part.map_or(&ty.shape, |part| &part.whole).last().copied().unwrap_or(1);
    let key: u64 = stream(seed, 0).random();
    generate(ty, part, |start, block| {
        for (position, value) in (start..).zip(block) {
            let (row, column) = (position / n % n, position % n);
            let mirror = position - row * n - column + column * n + row;
            let mut rng = Pcg32::seed_from_u64(key.wrapping_add(position.min(mirror) as u64));
            let mut entry = || (2.0 * rng.random::<f64>() - 1.0) / n as f64;
            *value = match () {
                () if row == column => (2.0 + rng.random::<f64>()).into(),
                () if ty.dtype.is_complex() => Complex64::new(entry(), if row < column { entry() } else { -entry() }),
                () => entry().into(),
            };
        }
    })
}

fn independent(
    ty: &Type,
    part: Option<&Part>,
    seed: u64,
    draw: impl Fn(&mut Pcg64) -> f64 + Sync,
) -> Result<Array, Error> {
    generate(ty, part, |start, block| {
        let mut rng = stream(seed, start);
        block.fill_with(|| Complex64::new(draw(&mut rng), if ty.dtype.is_complex() { draw(&mut rng) } else { 0.0 }));
    })
}

/// As [`Array::generate`], where `fill` makes the blocks of the whole that a part is taken from.
fn generate(ty: &Type, part: Option<&Part>, fill: impl Fn(usize, &mut [Complex64]) + Sync) -> Result<Array, Error> {
    let Some(part) = part else { return Array::generate(ty.clone(), fill) };
    Array::generate(ty.clone(), |start, block| {
        let (mut made, mut whole) = (None, [Complex64::ZERO; BLOCK]);
        for (position, value) in (start..).map(|position| part.in_whole(position)).zip(block) {
            if made.replace(position / BLOCK) != Some(position / BLOCK) {
                fill(position / BLOCK * BLOCK, &mut whole);
            }
            *value = whole[position % BLOCK];
        }
    })
}

fn stream(seed: u64, position: usize) -> Pcg64 {
    Pcg64::from_seed(blake3::hash([seed.to_le_bytes(), (position as u64).to_le_bytes()].as_flattened()).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normal_has_unit_variance_on_any_number_of_threads() {
        for dtype in [Dtype::F32, Dtype::Cf64] {
            let ty = Type::new(dtype, [100_000]);
            let array = normal(&ty, None, 1).unwrap();
            assert!(array.values().sum::<Complex64>().norm() < 1500.0);
            assert!((array.values().map(|z| z.norm_sqr()).sum::<f64>() / 1e5 - 1.0).abs() < 0.02);
            let pool = rayon::ThreadPoolBuilder::new().num_threads(5).build().unwrap();
            assert!(pool.install(|| normal(&ty, None, 1)).unwrap() == array && normal(&ty, None, 2).unwrap() != array);
        }
    }

    #[test]
    fn uniform_stays_below_one_in_half_precision() {
        let array = uniform(&Type::new(Dtype::F16, [100_000]), None, 1).unwrap();
        assert!(array.values().all(|z| (0.0..1.0).contains(&z.re)));
        assert!((array.values().map(|z| z.re).sum::<f64>() / 1e5 - 0.5).abs() < 0.01);
    }

    #[test]
    fn positive_definite_is_hermitian_and_dominant() {
        let array = positive_definite(&Type::new(Dtype::Cf32, [2, 37, 37]), None, 1).unwrap();
        for (item, row) in (0..74).map(|i| (i / 37, i % 37)) {
            let at = |row: usize, column: usize| array.get((item * 37 + row) * 37 + column);
            assert!((0..37).all(|column| at(row, column) == at(column, row).conj()));
            assert!(2.0 * at(row, row).re - (0..37).map(|column| at(row, column).norm()).sum::<f64>() > 0.5);
        }
        assert_ne!(array.get(1), array.get(37 * 37 + 1));
    }
}
