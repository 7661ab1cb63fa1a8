//! Maps the type of an operator to a device's kernel.

use std::any::{Any, TypeId};
use std::sync::Arc;

use foldhash::HashMap;
use veronnx_onnx_ir::ops::Facts;
use veronnx_onnx_ir::{Error, Operator, Result};

use crate::device::{BoxedKernel, KernelContext, Outputs, make_kernel, single_output};

type KernelFactory<D, V> = dyn Fn(&D, Arc<dyn Any + Send + Sync>, Facts<'_>) -> Result<BoxedKernel<V>> + Send + Sync;

/// The kernels of a device of type `D`, which computes on values of type `V`.
pub struct Registry<D, V> {
    factories: HashMap<TypeId, Box<KernelFactory<D, V>>>,
}

impl<D, V> Default for Registry<D, V> {
    fn default() -> Self {
        Self { factories: HashMap::default() }
    }
}

impl<D: Clone + Send + Sync + 'static, V: 'static> Registry<D, V> {
    /// Registers the operator `O`, whose kernel `build` creates at load time.
    #[must_use]
    pub fn register_factory<O: Operator>(mut self, build: fn(&D, Arc<O>, Facts<'_>) -> Result<BoxedKernel<V>>) -> Self {
        let factory = move |device: &D, operator: Arc<dyn Any + Send + Sync>, inputs: Facts<'_>| {
            build(device, operator.downcast().map_err(|_| make_missing_kernel_error())?, inputs)
        };
        self.factories.insert(TypeId::of::<O>(), Box::new(factory));
        self
    }

    /// Registers `run` as the kernel of the operator `O`, which has one output and no load-time state.
    #[must_use]
    pub fn register<O: Operator, T: Into<V> + 'static>(
        self,
        run: fn(&D, &O, &KernelContext<'_, V>) -> Result<T>,
    ) -> Self {
        self.register_stateless(move |device, operator, context| single_output(run(device, operator, context)?))
    }

    /// Registers `run` as the kernel of the operator `O`, which has any number of outputs and no load-time state.
    #[must_use]
    pub fn register_multi_output<O: Operator, T: Into<V> + 'static>(
        self,
        run: fn(&D, &O, &KernelContext<'_, V>) -> Result<Vec<T>>,
    ) -> Self {
        self.register_stateless(move |device, operator, context| {
            Ok(run(device, operator, context)?.into_iter().map(T::into).collect())
        })
    }

    fn register_stateless<O: Operator>(
        mut self,
        run: impl Fn(&D, &O, &KernelContext<'_, V>) -> Result<Outputs<V>> + Copy + Send + Sync + 'static,
    ) -> Self {
        let factory = move |device: &D, operator: Arc<dyn Any + Send + Sync>, _: Facts<'_>| {
            let device = device.clone();
            let operator = operator.downcast::<O>().map_err(|_| make_missing_kernel_error())?;
            Ok(make_kernel(move |context| run(&device, &operator, context)))
        };
        self.factories.insert(TypeId::of::<O>(), Box::new(factory));
        self
    }

    /// Builds the kernel of `operator` for `device`.
    pub fn build(&self, device: &D, operator: &Arc<dyn Operator>, inputs: Facts<'_>) -> Result<BoxedKernel<V>> {
        let operator: Arc<dyn Any + Send + Sync> = Arc::clone(operator) as _;
        let factory = self.factories.get(&Any::type_id(&*operator)).ok_or_else(make_missing_kernel_error)?;
        factory(device, operator, inputs)
    }
}

fn make_missing_kernel_error() -> Error {
    Error::unsupported("no kernel for this operator")
}
