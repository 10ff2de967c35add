//! Captures graphs, with edges and loops of our choosing, and launches them.

use std::ptr::{null, null_mut};
use std::sync::{PoisonError, RwLock};

use cudarc::driver::sys::{self, *};

use super::context::Owned;
use super::{Current, Stream};
use crate::cuda::CudaError;

/// Shared while capturing. Destroying a library's handle synchronizes the device, which would spoil a capture on
/// another thread, so that takes it exclusively.
pub(super) static CAPTURES: RwLock<()> = RwLock::new(());

/// Leaves other threads free to allocate, and lets the libraries load their kernels on first use.
const MODE: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

/// A node of a graph that is being captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct GraphNode(CUgraphNode);

/// Captured work.
#[derive(Debug)]
pub struct Graph(Owned<CUgraph>);

/// A graph that is ready to launch. If it is dropped while running, the driver frees it afterwards.
#[derive(Debug)]
pub struct Executable {
    instance: Owned<CUgraphExec>,
    /// It owns the handles of the loops.
    _graph: Graph,
}

/// Stands for a pointer to no elements, which the driver wants to be null.
fn pointer_to(nodes: &[GraphNode]) -> *mut CUgraphNode {
    if nodes.is_empty() { null_mut() } else { nodes.as_ptr().cast_mut().cast() }
}

impl Current {
    /// The graph of what `emit` puts in the stream.
    pub fn capture(&self, stream: Stream, emit: impl FnOnce() -> Result<(), CudaError>) -> Result<Graph, CudaError> {
        let _capturing = CAPTURES.read().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the stream is live.
        unsafe { driver!(cuStreamBeginCapture_v2(stream.handle(), MODE)) }?;
        let (emitted, mut handle) = (emit(), null_mut());
        // SAFETY: the capture began above, and its graph is now ours.
        let graph = unsafe {
            driver!(cuStreamEndCapture(stream.handle(), &mut handle)).map(|()| self.own(handle, sys::cuGraphDestroy))
        };
        emitted.and(graph).map(Graph)
    }

    pub fn is_captured(&self, stream: Stream) -> Result<bool, CudaError> {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the stream is live.
        unsafe { driver!(cuStreamIsCapturing(stream.handle(), &mut status)) }?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    fn capture_state(&self, stream: Stream) -> Result<(CUgraph, Vec<GraphNode>), CudaError> {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // The kinds of the edges must be asked for, but can be ignored: a plain edge is the strictest.
        let (mut graph, mut nodes, mut edges, mut count) = (null_mut(), null(), null(), 0);
        let stream = stream.handle();
        // SAFETY: the stream is live, and the driver's array is copied before the stream is used again.
        unsafe {
            driver!(cuStreamGetCaptureInfo_v3(
                stream,
                &mut status,
                null_mut(),
                &mut graph,
                &mut nodes,
                &mut edges,
                &mut count
            ))?;
            if status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE {
                return Err(CudaError::Stream("is not being captured"));
            }
            Ok((graph, (0..count).map(|index| GraphNode(*nodes.add(index))).collect()))
        }
    }

    /// The nodes that the next one captured from a stream will come after.
    pub fn dependencies(&self, stream: Stream) -> Result<Vec<GraphNode>, CudaError> {
        Ok(self.capture_state(stream)?.1)
    }

    /// Replaces them by distinct nodes of the same graph. This is how one stream captures parallel branches.
    pub fn set_dependencies(&self, stream: Stream, nodes: &[GraphNode]) -> Result<(), CudaError> {
        let set = CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES as u32;
        // SAFETY: the driver only reads the nodes.
        unsafe {
            driver!(cuStreamUpdateCaptureDependencies_v2(stream.handle(), pointer_to(nodes), null(), nodes.len(), set))
        }
    }

    /// A variable that kernels set with `cudaGraphSetConditional`, for one loop of a capture.
    pub fn loop_flag(&self, stream: Stream) -> Result<u64, CudaError> {
        let (graph, mut flag) = (self.capture_state(stream)?.0, 0);
        // SAFETY: nodes and handles may be added to a graph while it is being captured.
        unsafe { driver!(cuGraphConditionalHandleCreate(&mut flag, graph, self.handle(), 0, 0)) }?;
        Ok(flag)
    }

    /// Captures a node that repeats, while `flag` is set, what `emit` puts in the idle stream `inner`.
    pub fn repeat_while(
        &self,
        stream: Stream,
        flag: u64,
        inner: Stream,
        emit: impl FnOnce() -> Result<(), CudaError>,
    ) -> Result<(), CudaError> {
        let ((graph, after), mut node) = (self.capture_state(stream)?, null_mut());
        // SAFETY: the parameters are plain data whose unused bytes must be zero, and the driver points
        // `phGraph_out` at one graph, which the new node owns.
        unsafe {
            let mut parameters: CUgraphNodeParams = std::mem::zeroed();
            parameters.type_ = CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
            let conditional = &mut parameters.__bindgen_anon_1.conditional;
            conditional.type_ = CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE;
            (conditional.handle, conditional.size, conditional.ctx) = (flag, 1, self.handle());
            driver!(cuGraphAddNode_v2(&mut node, graph, pointer_to(&after), null(), after.len(), &mut parameters))?;
            let body = *parameters.__bindgen_anon_1.conditional.phGraph_out;
            driver!(cuStreamBeginCaptureToGraph(inner.handle(), body, null(), null(), 0, MODE))?;
        }
        let emitted = emit();
        // SAFETY: the capture began above.
        emitted.and(unsafe { driver!(cuStreamEndCapture(inner.handle(), &mut null_mut())) })?;
        self.set_dependencies(stream, &[GraphNode(node)])
    }

    /// Readies a graph, and sends it to the device so that its first launch is as quick as the rest.
    pub fn instantiate(&self, stream: Stream, graph: Graph) -> Result<Executable, CudaError> {
        let mut handle = null_mut();
        // SAFETY: the graph and the stream are live, and the instance is new.
        unsafe {
            driver!(cuGraphInstantiateWithFlags(&mut handle, graph.0.handle, 0))?;
            let executable = Executable { instance: self.own(handle, sys::cuGraphExecDestroy), _graph: graph };
            driver!(cuGraphUpload(handle, stream.handle()))?;
            Ok(executable)
        }
    }

    /// Gives later launches the parameters of a graph of the same shape. False if the shapes differ.
    pub fn update(&self, executable: &mut Executable, graph: &Graph) -> bool {
        // SAFETY: both are live, and the report is plain data.
        unsafe { driver!(cuGraphExecUpdate_v2(executable.instance.handle, graph.0.handle, &mut std::mem::zeroed())) }
            .is_ok()
    }

    pub fn replay(&self, stream: Stream, executable: &Executable) -> Result<(), CudaError> {
        // SAFETY: both are live.
        unsafe { driver!(cuGraphLaunch(executable.instance.handle, stream.handle())) }
    }
}
