//! A transformer in `f64`, written from the architecture and not from the integer code: the oracle for accuracy.

use superslm_format::{Activation, Attention, Config, LayerSpec, Layers, Matrix, Mixer, ModelFile, Norm, Projection};
use superslm_tests::Checkpoint;

type Rows = Vec<Vec<f64>>;

pub(crate) struct FloatModel {
    config: Config,
    embedding: Rows,
    head: Rows,
    layers: Vec<[Rows; 4]>,
    biases: Vec<Vec<f64>>,
    gains: Vec<(Norm, Vec<f64>)>,
    epsilon: f64,
    /// For each table and position, cosines and then sines.
    ropes: Vec<Rows>,
    /// For each layer, its convolution's weights from the oldest tap on.
    taps: Rows,
}

/// The rows that a matrix stands for.
fn dequantise(matrix: Matrix<'_>) -> Rows {
    let weight = |row: usize, column: usize| {
        let sign = |other: usize| if (column & other & 63).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
        let sum: f64 = (column & !63..=column | 63).map(|other| sign(other) * f64::from(matrix.code(row, other))).sum();
        sum / 8.0 * f64::from(matrix.scales[row]) * f64::from(matrix.exponents[row / 16]).exp2()
    };
    (0..matrix.scales.len()).map(|row| (0..matrix.columns).map(|column| weight(row, column)).collect()).collect()
}

fn reals(values: &[i32], exponent: i32) -> Vec<f64> {
    values.iter().map(|&value| f64::from(value) * f64::from(exponent).exp2()).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn matmul(rows: &Rows, input: &[f64]) -> Vec<f64> {
    rows.iter().map(|row| dot(row, input)).collect()
}

fn add(to: &mut [f64], values: &[f64]) {
    to.iter_mut().zip(values).for_each(|(to, value)| *to += value);
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn curve(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Silu => x * sigmoid(x),
        Activation::Gelu | Activation::GeluErf => {
            x / 2.0 * (1.0 + (std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh())
        }
    }
}

/// Llama 3's scaling, by wavelength.
fn scaled(frequency: f64, scaling: &serde_json::Value) -> f64 {
    let fields = ["factor", "low_freq_factor", "high_freq_factor", "original_max_position_embeddings"];
    let [Some(factor), Some(low), Some(high), Some(context)] = fields.map(|name| scaling[name].as_f64()) else {
        return frequency;
    };
    match std::f64::consts::TAU / frequency {
        wavelength if wavelength < context / high => frequency,
        wavelength if wavelength > context / low => frequency / factor,
        wavelength => {
            frequency / factor + (frequency - frequency / factor) * (context / wavelength - low) / (high - low)
        }
    }
}

impl FloatModel {
    /// Of a file with no 4-bit weights.
    pub(crate) fn from_file(file: &ModelFile) -> Self {
        let config = *file.config();
        let gains = |norm| (norm, reals(file.gains(norm).values, file.gains(norm).exponent));
        let scale = reals(&[config.embedding_scale.0 as i32], config.embedding_scale.1)[0];
        let rope = |table| (0..config.context).map(|position| reals(file.rope(table, position), -30)).collect();
        let taps = |n| if config.taps(n) > 0 { reals(file.taps(n).values, file.taps(n).exponent) } else { Vec::new() };
        Self {
            config,
            embedding: dequantise(file.embedding()).iter().map(|row| row.iter().map(|x| x * scale).collect()).collect(),
            head: dequantise(file.head()),
            layers: (0..config.layers.len())
                .map(|n| config.layers[n].projections().map(|part| dequantise(file.projection(n, part).1)))
                .collect(),
            biases: (0..config.layers.len())
                .map(|n| reals(file.bias(n, Projection::Qkv).unwrap_or_default(), -16))
                .collect(),
            gains: Norm::all(&config).map(gains).collect(),
            epsilon: reals(&[config.epsilon.0 as i32], config.epsilon.1)[0],
            ropes: (0..config.rope_tables() as u8).map(rope).collect(),
            taps: (0..config.layers.len()).map(taps).collect(),
        }
    }

    /// Of a Llama or a Qwen.
    pub(crate) fn from_checkpoint(checkpoint: &Checkpoint) -> Self {
        let size = |name: &str| checkpoint.config[name].as_u64().unwrap() as usize;
        let has_norms = checkpoint.tensors.contains_key("model.layers.0.self_attn.k_norm.weight");
        let config = Config {
            layers: Layers::repeat(LayerSpec::transformer(true, has_norms), size("num_hidden_layers")),
            feed_forward: size("intermediate_size"),
            heads: size("num_attention_heads"),
            kv_heads: size("num_key_value_heads"),
            head_dim: checkpoint.tensors["model.layers.0.self_attn.k_proj.weight"].0[0] / size("num_key_value_heads"),
            vocabulary: size("vocab_size"),
            context: size("max_position_embeddings"),
            ..superslm_core::synthetic::SYNTHETIC
        };
        let rows = |name: &str| -> Rows {
            let (shape, values) = &checkpoint.tensors[&format!("{name}.weight")];
            values.chunks(shape[shape.len() - 1]).map(|row| row.iter().map(|&value| value.into()).collect()).collect()
        };
        let stack = |n: usize, names: &[&str]| {
            names.iter().flat_map(|name| rows(&format!("model.layers.{n}.{name}"))).collect()
        };
        let parts: [&[&str]; 4] = [
            &["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
            &["self_attn.o_proj"],
            &["mlp.gate_proj", "mlp.up_proj"],
            &["mlp.down_proj"],
        ];
        let gains = |norm| match norm {
            Norm::Mixer(n) => rows(&format!("model.layers.{n}.input_layernorm")),
            Norm::FeedForward(n) => rows(&format!("model.layers.{n}.post_attention_layernorm")),
            Norm::Query(n) => rows(&format!("model.layers.{n}.self_attn.q_norm")),
            Norm::Key(n) => rows(&format!("model.layers.{n}.self_attn.k_norm")),
            _ => rows("model.norm"),
        };
        let biases = |n: usize| {
            let found =
                parts[0].iter().filter_map(|name| checkpoint.tensors.get(&format!("model.layers.{n}.{name}.bias")));
            found.flat_map(|(_, values)| values.iter().map(|&value| f64::from(value))).collect()
        };
        let (theta, half) = (checkpoint.config["rope_theta"].as_f64().unwrap(), config.head_dim / 2);
        let frequency =
            |pair: usize| scaled(theta.powf(-(pair as f64) / half as f64), &checkpoint.config["rope_scaling"]);
        let angles = |position: usize| (0..half).map(move |pair| position as f64 * frequency(pair));
        Self {
            config,
            embedding: rows("model.embed_tokens"),
            head: rows(if checkpoint.tensors.contains_key("lm_head.weight") {
                "lm_head"
            } else {
                "model.embed_tokens"
            }),
            layers: (0..config.layers.len()).map(|n| parts.map(|names| stack(n, names))).collect(),
            biases: (0..config.layers.len()).map(biases).collect(),
            gains: Norm::all(&config).map(|norm| (norm, gains(norm).remove(0))).collect(),
            epsilon: checkpoint.config["rms_norm_eps"].as_f64().unwrap(),
            ropes: vec![
                (0..config.context).map(|n| angles(n).map(f64::cos).chain(angles(n).map(f64::sin)).collect()).collect(),
            ],
            taps: Vec::new(),
        }
    }

    fn normalise(&self, norm: Norm, x: &[f64]) -> Vec<f64> {
        let Some((_, gains)) = self.gains.iter().find(|(which, _)| *which == norm) else { return x.to_vec() };
        let size = (dot(x, x) / x.len() as f64 + self.epsilon).sqrt();
        x.iter().zip(gains).map(|(x, gain)| x / size * gain).collect()
    }

    fn rotate(&self, norm: Norm, table: Option<u8>, position: usize, head: &[f64]) -> Vec<f64> {
        let (x, half) = (self.normalise(norm, head), head.len() / 2);
        let Some(table) = table else { return x };
        let (cos, sin) = self.ropes[usize::from(table)][position].split_at(half);
        let partner = |n: usize| if n < half { -x[n + half] } else { x[n - half] };
        (0..x.len()).map(|n| x[n] * cos[n % half] + partner(n) * sin[n % half]).collect()
    }

    fn attend(&self, layer: usize, spec: Attention, projected: Rows) -> Rows {
        let Config { heads, kv_heads, head_dim, .. } = self.config;
        let mut cache = vec![Vec::new(); kv_heads];
        let token = |(position, mut projected): (usize, Vec<f64>)| {
            add(&mut projected, &self.biases[layer]);
            let (parts, mut mixed): (Vec<_>, _) = (projected.chunks(head_dim).collect(), Vec::new());
            for (head, cache) in cache.iter_mut().enumerate() {
                let key = self.rotate(Norm::Key(layer), spec.rope, position, parts[heads + head]);
                cache.push((key, parts[heads + kv_heads + head].to_vec()));
                cache.drain(..usize::from(spec.window.is_some_and(|window| cache.len() > window.get() as usize)));
            }
            for head in 0..heads {
                let query = self.rotate(Norm::Query(layer), spec.rope, position, parts[head]);
                let cache = &cache[head * kv_heads / heads];
                let scores: Vec<_> = cache.iter().map(|(key, _)| dot(&query, key) / (head_dim as f64).sqrt()).collect();
                let largest = scores.iter().copied().fold(f64::MIN, f64::max);
                let weights: Vec<_> = scores.iter().map(|score| (score - largest).exp()).collect();
                let gate = if spec.head_gates { sigmoid(parts[heads + 2 * kv_heads][head]) } else { 1.0 };
                let share = gate / weights.iter().sum::<f64>();
                mixed.extend(
                    (0..head_dim).map(|n| weights.iter().zip(cache).map(|(w, (_, v))| w * v[n]).sum::<f64>() * share),
                );
            }
            mixed
        };
        projected.into_iter().enumerate().map(token).collect()
    }

    fn convolve(&self, layer: usize, projected: &Rows) -> Rows {
        let width = self.config.hidden;
        let channel = |position: usize, n: usize| {
            let taps = self.taps[layer].chunks(width).rev().zip(projected[..=position].iter().rev());
            projected[position][width + n] * taps.map(|(weights, x)| weights[n] * x[n] * x[2 * width + n]).sum::<f64>()
        };
        (0..projected.len()).map(|position| (0..width).map(|n| channel(position, n)).collect()).collect()
    }

    /// Every position's final hidden state.
    pub(crate) fn hidden(&self, tokens: &[u32]) -> Rows {
        let mut stream: Rows = tokens.iter().map(|&token| self.embedding[token as usize].clone()).collect();
        for (layer, [into_mixer, from_mixer, gate_up, down]) in self.layers.iter().enumerate() {
            let spec = self.config.layers[layer];
            let projected = stream.iter().map(|x| matmul(into_mixer, &self.normalise(Norm::Mixer(layer), x))).collect();
            let mixed = match spec.mixer {
                Mixer::Attention(attention) => self.attend(layer, attention, projected),
                Mixer::Convolution { .. } => self.convolve(layer, &projected),
            };
            for (x, mixed) in stream.iter_mut().zip(mixed) {
                add(x, &self.normalise(Norm::AfterMixer(layer), &matmul(from_mixer, &mixed)));
                let factors = matmul(gate_up, &self.normalise(Norm::FeedForward(layer), x));
                let (gates, ups) = factors.split_at(self.config.feed_forward);
                let gated: Vec<_> =
                    gates.iter().zip(ups).map(|(&gate, up)| curve(spec.activation, gate) * up).collect();
                add(x, &self.normalise(Norm::AfterFeedForward(layer), &matmul(down, &gated)));
            }
        }
        stream.iter().map(|x| self.normalise(Norm::Final, x)).collect()
    }

    pub(crate) fn logits(&self, hidden: &[f64]) -> Vec<f64> {
        matmul(&self.head, hidden)[..self.config.vocabulary].to_vec()
    }
}

/// The size of the error in `got`, which has 16 fraction bits, against the size of `want`.
pub(crate) fn relative_error(got: &[i32], want: &[f64]) -> f64 {
    assert_eq!(got.len(), want.len());
    let error: Vec<_> = reals(got, -16).iter().zip(want).map(|(got, want)| got - want).collect();
    (dot(&error, &error) / dot(want, want)).sqrt()
}
