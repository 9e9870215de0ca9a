//! What is timed.

use candle_core::{DType, Error, Result, Tensor};
use candle_nn::{Optimizer, SGD, VarBuilder};
use serde_json::{from_value, json};

use crate::cnn::{CONFIG, Cnn, Layers};
use crate::random::{indices, input};

/// One call, and the results on which the sides must agree.
pub type Work = Box<dyn FnMut() -> Result<Vec<Tensor>>>;
type Load = fn(VarBuilder<'static>, usize) -> Result<Work>;

pub struct Case {
    pub name: &'static str,
    /// The CPU runs only the first.
    pub batches: &'static [usize],
    pub dtype: DType,
    /// On candle-nn's layers, and on Purlin's.
    pub sides: [Load; 2],
}

const TOKENS: usize = 128;

pub const CASES: [Case; 10] = [
    case("cnn", &[32, 64, 128, 256], [PLAIN_STEP, |variables, batch| step(Layers::Converted, &variables, batch)]),
    case("cnn-fused", &[32, 64, 128, 256], [PLAIN_STEP, |variables, batch| step(Layers::Fused, &variables, batch)]),
    case("wide-conv", &[1], WIDE_CONV),
    case("resnet50", &[1, 32], RESNET),
    case("vit", &[1, 32], VIT),
    case("minilm", &[1, 32], MINILM),
    case("whisper", &[1], WHISPER),
    case("prefill", &[1], smollm::<false>()),
    case("decode", &[1], smollm::<true>()),
    Case { dtype: DType::F16, ..case("decode-f16", &[1], smollm::<true>()) },
];

const fn case(name: &'static str, batches: &'static [usize], sides: [Load; 2]) -> Case {
    Case { name, batches, dtype: DType::F32, sides }
}

const PLAIN_STEP: Load = |variables, batch| step(Layers::Plain, &variables, batch);

/// A step of SGD, whose results are the gradients.
fn step(layers: Layers, variables: &VarBuilder, batch: usize) -> Result<Work> {
    let cnn = Cnn::new(layers, variables, batch)?;
    let mut optimiser = SGD::new(cnn.parameters.concat(), 1e-3)?;
    Ok(Box::new(move || {
        let mut gradients = cnn.loss(|_, y| Ok(y))?.backward()?;
        optimiser.step(&gradients)?;
        Ok(cnn.parameters.iter().flatten().map(|variable| gradients.remove(variable).expect("it is used")).collect())
    }))
}

fn forward(mut call: impl FnMut() -> Result<Tensor> + 'static) -> Result<Work> {
    Ok(Box::new(move || Ok(vec![call()?])))
}

/// The same loader twice, where `models` and `nn` are plain and then converted.
macro_rules! sides {
    ($load:expr) => {
        [sides!(plain, candle_nn, $load), sides!(converted, purlin_candle::nn, $load)]
    };
    ($side:ident, $nn:path, $load:expr) => {{
        #[allow(unused_imports)]
        use {crate::sources::$side::models, $nn as nn};
        $load
    }};
}

/// The layer whose weights are largest beside its work: ResNet's last 3x3.
const WIDE_CONV: [Load; 2] = sides!(|variables, batch| {
    let (x, layer) =
        (input((batch, 512, 7, 7), variables.device())?, nn::conv2d_no_bias(512, 512, 3, CONFIG, variables)?);
    forward(move || x.apply(&layer))
});

const RESNET: [Load; 2] = sides!(|variables, batch| {
    let (x, model) = (input((batch, 3, 224, 224), variables.device())?, models::resnet::resnet50(1000, variables)?);
    forward(move || x.apply(&model))
});

const VIT: [Load; 2] = sides!(|variables, batch| {
    let x = input((batch, 3, 224, 224), variables.device())?;
    let model = models::vit::Model::new(&models::vit::Config::vit_base_patch16_224(), 1000, variables)?;
    forward(move || model.forward(&x))
});

const MINILM: [Load; 2] = sides!(|variables, batch| {
    use models::bert::{BertModel, Config};
    let config = Config { hidden_size: 384, num_hidden_layers: 6, intermediate_size: 1536, ..Config::default() };
    let tokens = indices((batch, TOKENS), config.vocab_size as u32, variables.device())?;
    let (types, model) = (tokens.zeros_like()?, BertModel::load(variables, &config)?);
    forward(move || model.forward(&tokens, &types, None))
});

/// Only the encoder runs, so the decoder is as small as can be.
const WHISPER: [Load; 2] = sides!(|variables, batch| {
    let config = json!({
        "num_mel_bins": 80, "max_source_positions": 1500, "d_model": 384, "encoder_attention_heads": 6, "encoder_layers": 4,
        "vocab_size": 1, "max_target_positions": 1, "decoder_attention_heads": 6, "decoder_layers": 0,
    });
    let mut model = models::whisper::model::Whisper::load(&variables, from_value(config).map_err(Error::wrap)?)?;
    let x = input((batch, 80, 3000), variables.device())?;
    forward(move || model.encoder.forward(&x, true))
});

/// A prompt, or the token after it.
const fn smollm<const DECODES: bool>() -> [Load; 2] {
    sides!(|variables, batch| {
        use models::llama::{Cache, Llama, LlamaConfig};
        let config = json!({
            "hidden_size": 576, "intermediate_size": 1536, "vocab_size": 49152, "num_hidden_layers": 30,
            "num_attention_heads": 9, "num_key_value_heads": 3, "rms_norm_eps": 1e-5, "rope_theta": 1e5,
            "max_position_embeddings": 8192, "tie_word_embeddings": true,
        });
        let config = from_value::<LlamaConfig>(config).map_err(Error::wrap)?.into_config(false);
        let mut cache = Cache::new(true, variables.dtype(), &config, variables.device())?;
        let mut tokens = indices((batch, TOKENS), config.vocab_size as u32, variables.device())?;
        let model = Llama::load(variables, &config)?;
        if DECODES {
            model.forward(&tokens, 0, &mut cache)?;
            tokens = tokens.narrow(1, 0, 1)?.contiguous()?;
        }
        forward(move || model.forward(&tokens, if DECODES { TOKENS } else { 0 }, &mut cache.clone()))
    })
}
