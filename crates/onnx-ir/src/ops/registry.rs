//! Maps operator names to their parsers.

use super::operator::{ParseResult, wrap_operator};
use super::*;
use crate::element::ElementType;
use crate::element::Rounding;
use crate::error::{Error, Result};
use crate::proto::NodeProto;
use crate::schema::{MICROSOFT_DOMAIN, ML_DOMAIN, TRAINING_DOMAIN, VERONNX_DOMAIN};
use crate::value::Tensor;

type Parser = fn(&mut NodeAttributes<'_>) -> ParseResult;

/// Returns the parser of `op_type`, or `None` if it has no [`Operator`]. The graph builder handles control flow and
/// the operators that are decomposed into others.
pub(crate) fn find_parser(domain: &str, op_type: &str) -> Option<Parser> {
    match domain {
        "" => find_standard_parser(op_type),
        ML_DOMAIN => find_ml_parser(op_type),
        MICROSOFT_DOMAIN => find_microsoft_parser(op_type),
        TRAINING_DOMAIN if matches!(op_type, "Adagrad" | "Adam" | "Momentum") => Some(Optimizer::parse),
        VERONNX_DOMAIN if op_type == "CatBoostHash" => Some(|_| wrap_operator(CatBoostHash)),
        _ => None,
    }
}

fn find_standard_parser(op_type: &str) -> Option<Parser> {
    Some(match op_type {
        "Abs" => |_| wrap_operator(Unary::Abs),
        "Acos" => |_| wrap_operator(Unary::Acos),
        "Acosh" => |_| wrap_operator(Unary::Acosh),
        "Add" | "Sum" => |_| wrap_operator(Arithmetic::Add),
        "AffineGrid" => |node| wrap_operator(AffineGrid { align_corners: node.get_bool("align_corners", false) }),
        "And" => |_| wrap_operator(Logic::And),
        "ArgMax" => |node| ArgExtreme::parse(node, Extreme::Largest),
        "ArgMin" => |node| ArgExtreme::parse(node, Extreme::Smallest),
        "Asin" => |_| wrap_operator(Unary::Asin),
        "Asinh" => |_| wrap_operator(Unary::Asinh),
        "Atan" => |_| wrap_operator(Unary::Atan),
        "Atanh" => |_| wrap_operator(Unary::Atanh),
        "Attention" => Attention::parse,
        "AveragePool" => {
            |node| Pool::parse(node, Pooling::Average { count_include_pad: node.get_bool("count_include_pad", false) })
        }
        "BatchNormalization" => BatchNormalization::parse,
        "Bernoulli" => |node| Random::parse(node, Distribution::Bernoulli),
        "BitCast" => |node| wrap_operator(BitCast(ElementType::from_code(node.get_int("to", 0))?)),
        "BitShift" => |node| {
            wrap_operator(
                node.get_choice("direction", &[("LEFT", Bitwise::ShiftLeft), ("RIGHT", Bitwise::ShiftRight)])?,
            )
        },
        "BitwiseAnd" => |_| wrap_operator(Bitwise::And),
        "BitwiseNot" => |_| wrap_operator(BitwiseNot),
        "BitwiseOr" => |_| wrap_operator(Bitwise::Or),
        "BitwiseXor" => |_| wrap_operator(Bitwise::Xor),
        "BlackmanWindow" => |node| CosineWindow::parse(node, [0.42, -0.5, 0.08]),
        "Cast" => Cast::parse,
        "CastLike" => |node| wrap_operator(CastLike(Rounding::parse(node)?)),
        "CausalConvWithState" => CausalConv::parse,
        "Ceil" => |_| wrap_operator(Unary::Ceil),
        "Celu" => |node| wrap_operator(Activation::Celu(node.get_float("alpha", 1.0))),
        "CenterCropPad" => |node| wrap_operator(CenterCropPad { axes: node.get_ints("axes").to_vec() }),
        "Clip" => Clip::parse,
        "Col2Im" => |node| wrap_operator(Col2Im(Window::parse(node)?)),
        "Compress" => |node| wrap_operator(Compress { axis: node.get_optional_int("axis") }),
        "Concat" => |node| wrap_operator(Concat { axis: node.get_int("axis", 1) }),
        "ConcatFromSequence" => SequenceOp::parse_concat,
        "Constant" => Constant::parse,
        "ConstantOfShape" => ConstantOfShape::parse,
        "Conv" => |node| wrap_operator(Conv::from_attributes(node)?),
        "ConvTranspose" => ConvTranspose::parse,
        "Cos" => |_| wrap_operator(Unary::Cos),
        "Cosh" => |_| wrap_operator(Unary::Cosh),
        "CumProd" => |node| Cumulative::parse(node, Accumulation::Product),
        "CumSum" => |node| Cumulative::parse(node, Accumulation::Sum),
        "DFT" => Dft::parse,
        "DeformConv" => DeformConv::parse,
        "DepthToSpace" => |node| DepthSpace::parse(node, true),
        "DequantizeLinear" => Dequantize::parse,
        "DequantizePacked" => DequantizePacked::parse,
        "Det" => |_| wrap_operator(Det),
        "Div" => |_| wrap_operator(Arithmetic::Div),
        "Dropout" => Dropout::parse,
        "DynamicQuantizeLinear" => |_| wrap_operator(DynamicQuantize),
        "Einsum" => Einsum::parse,
        "Elu" => |node| wrap_operator(Activation::Selu(node.get_float("alpha", 1.0), 1.0)),
        "Equal" => |_| wrap_operator(Compare::Equal),
        "Erf" => |_| wrap_operator(Unary::Erf),
        "Exp" => |_| wrap_operator(Unary::Exp),
        "Expand" => |_| wrap_operator(Expand),
        "Expm1" => |_| wrap_operator(Unary::Expm1),
        "EyeLike" => EyeLike::parse,
        "Flatten" => |node| wrap_operator(Reshape::Flatten(node.get_int("axis", 1))),
        "Floor" => |_| wrap_operator(Unary::Floor),
        "GRU" => |node| {
            Recurrent::parse(
                node,
                RecurrentCell::Gru { linear_before_reset: node.get_bool("linear_before_reset", false) },
            )
        },
        "Gather" => |node| wrap_operator(Gather { axis: node.get_int("axis", 0) }),
        "GatherElements" => |node| wrap_operator(GatherIndexed(Addressing::parse_elements(node))),
        "GatherND" => |node| wrap_operator(GatherIndexed(Addressing::parse_slices(node)?)),
        "GeGLU" => |node| wrap_operator(Gated(Activation::Unary(Unary::parse_gelu(node)?))),
        "Gelu" => |node| wrap_operator(Unary::parse_gelu(node)?),
        "Gemm" => Gemm::parse,
        "GlobalAveragePool" => |_| wrap_operator(GlobalPool(Pooling::Average { count_include_pad: false })),
        "GlobalLpPool" => |node| wrap_operator(GlobalPool(Pooling::parse_norm(node)?)),
        "GlobalMaxPool" => |_| wrap_operator(GlobalPool(Pooling::Max)),
        "Greater" => |_| wrap_operator(Compare::Greater),
        "GreaterOrEqual" => |_| wrap_operator(Compare::GreaterOrEqual),
        "GridSample" => GridSample::parse,
        "GroupNormalization" | "InstanceNormalization" => GroupNormalization::parse,
        "GroupedMatMul" => |node| wrap_operator(GroupedMatMul { transposed: node.get_bool("transB", false) }),
        "HammingWindow" => CosineWindow::parse_hamming,
        "HannWindow" => |node| CosineWindow::parse(node, [0.5, -0.5, 0.0]),
        "HardSigmoid" => {
            |node| wrap_operator(Activation::HardSigmoid(node.get_float("alpha", 0.2), node.get_float("beta", 0.5)))
        }
        "HardSwish" => |_| wrap_operator(Unary::HardSwish),
        "Hardmax" => |node| wrap_operator(Hardmax(Softmax::from_attributes(node, false))),
        "Identity" => |_| wrap_operator(Identity),
        "ImageDecoder" => ImageDecoder::parse,
        "IsInf" => |node| {
            wrap_operator(IsInf {
                negative: node.get_bool("detect_negative", true),
                positive: node.get_bool("detect_positive", true),
            })
        },
        "IsNaN" => |_| wrap_operator(IsNaN),
        "LRN" => Lrn::parse,
        "LSTM" => |node| Recurrent::parse(node, RecurrentCell::Lstm { coupled: node.get_bool("input_forget", false) }),
        "LayerNormalization" => |node| LayerNormalization::parse(node, true),
        "LeakyRelu" => |node| wrap_operator(Activation::LeakyRelu(node.get_float("alpha", 0.01))),
        "Less" => |_| wrap_operator(Compare::Less),
        "LessOrEqual" => |_| wrap_operator(Compare::LessOrEqual),
        "LinearAttention" => LinearAttention::parse,
        "Log" => |_| wrap_operator(Unary::Log),
        "Log1p" => |_| wrap_operator(Unary::Log1p),
        "LogCumSumExp" => |node| Cumulative::parse(node, Accumulation::LogSumExp),
        "LogSoftmax" => |node| wrap_operator(Softmax::from_attributes(node, true)),
        "LpNormalization" => LpNormalization::parse,
        "LpPool" => |node| Pool::parse(node, Pooling::parse_norm(node)?),
        "MatMul" => |_| wrap_operator(MatMul),
        "MatMulInteger" => |_| wrap_operator(MatMulInteger),
        "Max" => |_| wrap_operator(Arithmetic::Max),
        "MaxPool" => |node| Pool::parse(node, Pooling::Max),
        "MaxRoiPool" => MaxRoiPool::parse,
        "MaxUnpool" => |node| wrap_operator(MaxUnpool(TransposedWindow::parse(node)?)),
        "Mean" => |_| wrap_operator(Mean),
        "MelWeightMatrix" => MelWeightMatrix::parse,
        "Min" => |_| wrap_operator(Arithmetic::Min),
        "Mish" => |_| wrap_operator(Unary::Mish),
        "Mod" => |node| wrap_operator(Mod { truncated: node.get_bool("fmod", false) }),
        "Mul" => |_| wrap_operator(Arithmetic::Mul),
        "Multinomial" => |node| Random::parse(node, Distribution::Multinomial(node.get_count("sample_size", 1, 0)?)),
        "Neg" => |_| wrap_operator(Unary::Neg),
        "NegativeLogLikelihoodLoss" => |node| wrap_operator(LikelihoodLoss::from_attributes(node)?),
        "NonMaxSuppression" => {
            |node| wrap_operator(NonMaxSuppression { center_point_box: node.get_bool("center_point_box", false) })
        }
        "NonZero" => |_| wrap_operator(NonZero),
        "Not" => |_| wrap_operator(Not),
        "OneHot" => {
            |node| wrap_operator(OneHot { axis: node.get_int("axis", -1), allows_negative_indices: node.version >= 11 })
        }
        "Optional" => |node| wrap_operator(OptionalOp::Create(node.get_type("type")?)),
        "OptionalGetElement" => |_| wrap_operator(OptionalOp::GetElement),
        "OptionalHasElement" => |_| wrap_operator(OptionalOp::HasElement),
        "Or" => |_| wrap_operator(Logic::Or),
        "PRelu" => |_| wrap_operator(PRelu),
        "Pack" => Pack::parse,
        "Pad" => Pad::parse,
        "Pow" => |_| wrap_operator(Pow),
        "QuantizeLinear" => |node| wrap_operator(Quantize::from_attributes(node)?),
        "RMSNormalization" => |node| LayerNormalization::parse(node, false),
        "RNN" => |node| Recurrent::parse(node, RecurrentCell::Simple),
        "RandomNormal" | "RandomNormalLike" => |node| Random::parse(node, Distribution::parse_normal(node)),
        "RandomUniform" | "RandomUniformLike" => |node| Random::parse(node, Distribution::parse_uniform(node)),
        "Range" => |_| wrap_operator(Range),
        "Reciprocal" => |_| wrap_operator(Unary::Reciprocal),
        "ReduceL1" => |node| Reduction::L1.parse(node),
        "ReduceL2" => |node| Reduction::L2.parse(node),
        "ReduceLogSum" => |node| Reduction::LogSum.parse(node),
        "ReduceLogSumExp" => |node| Reduction::LogSumExp.parse(node),
        "ReduceMax" => |node| Reduction::Max.parse(node),
        "ReduceMean" => |node| Reduction::Mean.parse(node),
        "ReduceMin" => |node| Reduction::Min.parse(node),
        "ReduceProd" => |node| Reduction::Prod.parse(node),
        "ReduceSum" => |node| Reduction::Sum.parse(node),
        "ReduceSumSquare" => |node| Reduction::SumSquare.parse(node),
        "RegexFullMatch" => |node| wrap_operator(RegexFullMatch(node.get_string("pattern", "")?.into())),
        "Relu" => |_| wrap_operator(Unary::Relu),
        "Reshape" => Reshape::parse,
        "Resize" | "Upsample" => Resize::parse,
        "ReverseSequence" => ReverseSequence::parse,
        "RoiAlign" => RoiAlign::parse,
        "RotaryEmbedding" => RotaryEmbedding::parse,
        "Round" => |_| wrap_operator(Unary::Round),
        "STFT" => |node| wrap_operator(Stft { one_sided: node.get_bool("onesided", true) }),
        "Scatter" | "ScatterElements" => |node| Scatter::parse(node, Addressing::parse_elements(node)),
        "ScatterND" => |node| Scatter::parse(node, Addressing::Slices(0)),
        "Selu" => |node| wrap_operator(Activation::parse_selu(node)),
        "SequenceAt" => |_| wrap_operator(SequenceOp::At),
        "SequenceConstruct" | "SequenceEmpty" => {
            |node| wrap_operator(SequenceConstruct(node.get_element_type("dtype")?))
        }
        "SequenceErase" => |_| wrap_operator(SequenceOp::Erase),
        "SequenceInsert" => |_| wrap_operator(SequenceOp::Insert),
        "SequenceLength" => |_| wrap_operator(SequenceOp::Length),
        "Shape" => ShapeOf::parse,
        "Shrink" => |node| wrap_operator(Activation::Shrink(node.get_float("lambd", 0.5), node.get_float("bias", 0.0))),
        "Sigmoid" => |_| wrap_operator(Unary::Sigmoid),
        "Sign" => |_| wrap_operator(Unary::Sign),
        "Sin" => |_| wrap_operator(Unary::Sin),
        "Sinh" => |_| wrap_operator(Unary::Sinh),
        "Size" => |_| wrap_operator(ShapeOf::Size),
        "Slice" => Slice::parse,
        "Softmax" => |node| wrap_operator(Softmax::from_attributes(node, false)),
        "Softplus" => |_| wrap_operator(Unary::Softplus),
        "Softsign" => |_| wrap_operator(Unary::Softsign),
        "SpaceToDepth" => |node| DepthSpace::parse(node, false),
        "Split" => Split::parse,
        "SplitToSequence" => |node| {
            wrap_operator(SplitToSequence { axis: node.get_int("axis", 0), keep_dims: node.get_bool("keepdims", true) })
        },
        "Sqrt" => |_| wrap_operator(Unary::Sqrt),
        "Squeeze" => |node| Reshape::Squeeze.parse_with_axes(node),
        "StringConcat" => |_| wrap_operator(StringConcat),
        "StringNormalizer" => StringNormalizer::parse,
        "StringSplit" => StringSplit::parse,
        "Sub" => |_| wrap_operator(Arithmetic::Sub),
        "SwiGLU" => |node| wrap_operator(Gated(Activation::Swish(node.get_float("alpha", 1.0)))),
        "Swish" => |node| wrap_operator(Activation::Swish(node.get_float("alpha", 1.0))),
        "Tan" => |_| wrap_operator(Unary::Tan),
        "Tanh" => |_| wrap_operator(Unary::Tanh),
        "TensorScatter" => TensorScatter::parse,
        "TfIdfVectorizer" => TfIdfVectorizer::parse,
        "ThresholdedRelu" => |node| wrap_operator(Activation::ThresholdedRelu(node.get_float("alpha", 1.0))),
        "Tile" => |_| wrap_operator(Tile),
        "TopK" => TopK::parse,
        "Transpose" => Transpose::parse,
        "Trilu" => |node| wrap_operator(Trilu { upper: node.get_bool("upper", true) }),
        "Unique" => {
            |node| wrap_operator(Unique { axis: node.get_optional_int("axis"), sorted: node.get_bool("sorted", true) })
        }
        "Unpack" => |node| wrap_operator(Unpack(Packing::parse(node)?)),
        "Unsqueeze" => |node| Reshape::Unsqueeze.parse_with_axes(node),
        "Where" => |_| wrap_operator(Where),
        "Xor" => |_| wrap_operator(Logic::Xor),
        _ => return None,
    })
}

fn find_ml_parser(op_type: &str) -> Option<Parser> {
    Some(match op_type {
        "ArrayFeatureExtractor" => |_| wrap_operator(ml::ArrayFeatureExtractor),
        "Binarizer" => |node| wrap_operator(ml::Binarizer { threshold: node.get_float("threshold", 0.0) }),
        "CastMap" => ml::CastMap::parse,
        "CategoryMapper" => ml::Lookup::parse_category_mapper,
        "DictVectorizer" => ml::DictVectorizer::parse,
        "FeatureVectorizer" => ml::FeatureVectorizer::parse,
        "Imputer" => ml::Imputer::parse,
        "LabelEncoder" => ml::Lookup::parse_label_encoder,
        "LinearClassifier" => ml::Linear::parse_classifier,
        "LinearRegressor" => ml::Linear::parse_regressor,
        "Normalizer" => ml::Normalizer::parse,
        "OneHotEncoder" => ml::OneHotEncoder::parse,
        "SVMClassifier" => ml::Svm::parse_classifier,
        "SVMRegressor" => ml::Svm::parse_regressor,
        "Scaler" => ml::Scaler::parse,
        "TreeEnsemble" | "TreeEnsembleClassifier" | "TreeEnsembleRegressor" => ml::TreeEnsemble::parse,
        "ZipMap" => ml::ZipMap::parse,
        _ => return None,
    })
}

fn find_microsoft_parser(op_type: &str) -> Option<Parser> {
    Some(match op_type {
        "CDist" => CDist::parse,
        "MurmurHash3" => MurmurHash3::parse,
        "Solve" => |node| wrap_operator(Solve { transposed: node.get_bool("transposed", false) }),
        "StringNormalizer" => StringNormalizer::parse,
        "Tokenizer" => Tokenizer::parse,
        _ => return None,
    })
}

/// Returns the value of a Constant node, whichever attribute holds it.
pub fn read_constant_node(node: &NodeProto) -> Result<Tensor> {
    let create_error = || Error::invalid(format_args!("{} node has no constant value", node.op_type()));
    let parse = find_parser("", "Constant").ok_or_else(create_error)?;
    let outputs = parse(&mut NodeAttributes::new(node, i64::MAX))?.infer(Facts(&[]))?;
    outputs.first().and_then(|fact| fact.constant().cloned()).ok_or_else(create_error)
}
