//! The steps between matmuls, on one vector. A vector's real values are its integers times its `unit`.

use superslm_core::fixed::{
    ACTIVATION_POINT, TRANSFORM_BITS, TRANSFORM_GAIN_BITS, bits, ceil_log2, for_mean, shift_for,
};
use superslm_core::{Levels, Scale};
use superslm_format::{Config, Gains};

use crate::kernels::Kernels;

/// RMS normalisation of `from`, which has `point` fraction bits, times the gains. Returns the unit of `to`.
pub(crate) fn normalise(
    kernels: &dyn Kernels,
    config: &Config,
    gains: Gains<'_>,
    (from, point): (&[i32], i32),
    to: &mut [i32],
) -> Scale {
    let lift = 30 - bits(kernels.peak(from)) as i32;
    kernels.shift(from, lift, to);
    let exponent = -point - lift;
    let shift = 30 + ceil_log2(from.len());
    let squares = Scale::new(kernels.sum_squares(to, shift) as u64, shift as i32 + 2 * exponent);
    let variance = squares / Scale::new(from.len() as u64, 0) + Scale::new(config.epsilon.0.into(), config.epsilon.1);
    kernels.multiply(to, gains.values, 30);
    Scale::new(1, exponent + gains.exponent + 30) / variance.sqrt()
}

/// Transforms `values` and turns them into codes, in place. Returns the codes' scale.
pub(crate) fn quantise(kernels: &dyn Kernels, values: &mut [i32], unit: Scale, levels: Levels) -> Scale {
    let mut units = [unit];
    quantise_each::<1>(kernels, values, &mut units, |_| levels);
    units[0]
}

/// As [`quantise`], for up to `N` equal parts of `values`. Each one's unit becomes its scale.
///
/// All go through a stage before any starts the next, since one short vector is a chain of waits.
pub(crate) fn quantise_each<const N: usize>(
    kernels: &dyn Kernels,
    values: &mut [i32],
    units: &mut [Scale],
    levels: impl Fn(usize) -> Levels,
) {
    let (length, mut lifts, mut peaks) = (values.len() / units.len(), [0; N], [0; N]);
    for (values, lift) in values.chunks_exact(length).zip(&mut lifts) {
        *lift = TRANSFORM_BITS - bits(kernels.peak(values)) as i32;
    }
    for ((values, lift), peak) in values.chunks_exact_mut(length).zip(lifts).zip(&mut peaks) {
        *peak = kernels.transform(values, lift);
    }
    let mut reciprocals = [(0, 0); N];
    for (index, unit) in units.iter_mut().enumerate() {
        let scale = Scale::for_peak(peaks[index], levels(index));
        (*unit, reciprocals[index]) =
            (scale * unit.times_power(-lifts[index] - TRANSFORM_GAIN_BITS), scale.reciprocal());
    }
    for (values, (multiplier, exponent)) in values.chunks_exact_mut(length).zip(reciprocals) {
        kernels.scale(values, multiplier, shift_for(exponent));
    }
}

/// As [`quantise`], for values that are transformed already.
pub(crate) fn quantise_transformed(kernels: &dyn Kernels, from: &[i32], unit: Scale, to: &mut [i32]) -> Scale {
    let peak = kernels.peak(from);
    let lift = 30 - bits(peak) as i32;
    kernels.shift(from, lift, to);
    let scale = Scale::for_peak(peak << lift, Levels::Narrow);
    let (multiplier, exponent) = scale.reciprocal();
    kernels.scale(to, multiplier, shift_for(exponent));
    scale * unit.times_power(-lift)
}

/// An encoder's norm of `from`, into `to`. Both have 16 fraction bits. Returns the clamps.
pub(crate) fn layer_norm(
    kernels: &dyn Kernels,
    config: &Config,
    (gains, offsets): (Gains<'_>, &[i32]),
    from: &[i32],
    [centred, to]: [&mut [i32]; 2],
) -> u32 {
    let (lift, factor) = for_mean(kernels.peak(from), from.len());
    kernels.shift(from, lift, centred);
    kernels.centre(centred, factor);
    let unit = normalise(kernels, config, gains, (centred, ACTIVATION_POINT + lift), to);
    let clamps = kernels.scale_clamped(to, unit.mantissa(), shift_for(unit.exponent() + ACTIVATION_POINT));
    clamps + kernels.add_clamped(to, offsets)
}
