//! The limiter and the breaker, over real gRPC, with a clock that the test moves.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use tidemark_predictor::{Clock, FromSnapshot, Inference, InferenceFailure, Question, Server, ServiceConfig};
use tidemark_proto::v1::admin_service_client::AdminServiceClient;
use tidemark_proto::v1::prediction_service_client::PredictionServiceClient;
use tidemark_proto::v1::{BreakerState, ListModelsRequest, PredictRequest, PredictResponse, Source};
use tidemark_state::{StateConfig, StateHandle};
use tonic::transport::Channel;
use tonic::{Code, Status};

const WORKS: u8 = 0;
const FAILS: u8 = 1;
const HANGS: u8 = 2;

/// The real model, with faults on demand.
#[derive(Default)]
struct Faulty {
    mood: AtomicU8,
    calls: AtomicU32,
}

#[async_trait::async_trait]
impl Inference for Faulty {
    async fn infer(&self, question: &Question<'_>) -> Result<PredictResponse, InferenceFailure> {
        self.calls.fetch_add(1, SeqCst);
        match self.mood.load(SeqCst) {
            WORKS => FromSnapshot.infer(question).await,
            FAILS => Err(InferenceFailure::Model),
            _ => std::future::pending().await,
        }
    }
}

struct Rig {
    clock: Clock,
    model: Arc<Faulty>,
    address: String,
}

impl Rig {
    async fn start(rate_limit: u32) -> Self {
        let (clock, model) = (Clock::manual(), Arc::<Faulty>::default());
        let handle = StateHandle::start(StateConfig::default()).unwrap();
        let config =
            ServiceConfig { rate_limit, access: None, clock: clock.clone(), inference: model.clone() };
        handle.replay(&tidemark_backtest::tenants::history(1, 2, 400)).await.unwrap();
        let server = Server::bind("127.0.0.1:0", "127.0.0.1:0", None).unwrap();
        let address = format!("http://{}", server.addresses().unwrap().0);
        tokio::spawn(async move {
            server.run(&tidemark_predictor::Service::new(handle, config), std::future::pending()).await
        });
        Self { clock, model, address }
    }

    async fn caller(&self) -> Caller {
        Caller(Channel::from_shared(self.address.clone()).unwrap().connect().await.unwrap())
    }
}

struct Caller(Channel);

impl Caller {
    async fn ask(&self, namespace: &str, timeout_ms: u32) -> Result<Source, Status> {
        let request = PredictRequest { namespace: namespace.into(), timeout_ms, ..Default::default() };
        Ok(PredictionServiceClient::new(self.0.clone()).predict(request).await?.into_inner().source())
    }

    async fn repeat(&self, times: usize, expected: Source) {
        for _ in 0..times {
            assert_eq!(self.ask("shop", 0).await.unwrap(), expected);
        }
    }

    async fn breaker(&self) -> BreakerState {
        AdminServiceClient::new(self.0.clone())
            .list_models(ListModelsRequest {})
            .await
            .unwrap()
            .into_inner()
            .models[0]
            .breaker()
    }
}

#[tokio::test]
async fn past_the_limit_comes_the_cache_or_a_retry_hint_and_then_fresh_answers_again() {
    let rig = Rig::start(50).await;
    let caller = rig.caller().await;
    let mut fresh = 0;
    while caller.ask("shop", 0).await.unwrap() == Source::Model {
        fresh += 1;
        assert!(fresh <= 50);
    }
    caller.repeat(3, Source::Cache).await;
    assert_eq!(caller.ask("", 0).await.unwrap_err().code(), Code::InvalidArgument);
    let refused = caller.ask("nightly-batch", 0).await.unwrap_err();
    assert_eq!(refused.code(), Code::ResourceExhausted);
    rig.clock.advance(Duration::from_millis(
        refused.metadata().get("retry-after-ms").unwrap().to_str().unwrap().parse().unwrap(),
    ));
    assert_eq!(caller.ask("nightly-batch", 0).await.unwrap(), Source::Model);
}

#[tokio::test]
async fn under_ten_times_the_limit_a_quiet_caller_gets_fresh_answers_and_nobody_an_error() {
    let rig = Rig::start(100).await;
    let (flood, quiet, mut fresh) = (rig.caller().await, rig.caller().await, 0);
    for millis in 0..3000 {
        fresh += u32::from(flood.ask("shop", 0).await.unwrap() == Source::Model);
        if millis % 100 == 99 {
            quiet.repeat(1, Source::Model).await;
        }
        rig.clock.advance(Duration::from_millis(1));
    }
    assert!((250..=310).contains(&fresh), "{fresh}");
}

#[tokio::test]
async fn the_breaker_opens_above_half_waits_thirty_seconds_and_probes() {
    let rig = Rig::start(0).await;
    let caller = rig.caller().await;
    caller.repeat(10, Source::Model).await;
    rig.model.mood.store(FAILS, SeqCst);
    caller.repeat(10, Source::Cache).await;
    assert_eq!(caller.breaker().await, BreakerState::Closed);
    rig.clock.advance(Duration::from_secs(10));
    caller.repeat(9, Source::Cache).await;
    assert_eq!(caller.breaker().await, BreakerState::Closed, "the first ten seconds are forgotten");
    caller.repeat(1, Source::Cache).await;

    for mood in [FAILS, WORKS] {
        let calls = rig.model.calls.load(SeqCst);
        rig.model.mood.store(mood, SeqCst);
        rig.clock.advance(Duration::from_millis(29_999));
        caller.repeat(2, Source::Cache).await;
        assert_eq!(caller.ask("nightly-batch", 0).await.unwrap(), Source::Fallback);
        assert_eq!((caller.breaker().await, rig.model.calls.load(SeqCst)), (BreakerState::Open, calls));
        rig.clock.advance(Duration::from_millis(1));
        assert_eq!(caller.breaker().await, BreakerState::HalfOpen);
        caller.repeat(1, if mood == WORKS { Source::Model } else { Source::Cache }).await;
    }
    assert_eq!(caller.breaker().await, BreakerState::HalfOpen);
    caller.repeat(2, Source::Model).await;
    assert_eq!(caller.breaker().await, BreakerState::Closed);
}

#[tokio::test]
async fn a_short_timeout_is_honoured_but_only_a_model_that_is_slow_for_everyone_opens_the_breaker() {
    let rig = Rig::start(0).await;
    let caller = rig.caller().await;
    rig.model.mood.store(HANGS, SeqCst);
    for (timeout_ms, state) in [(1, BreakerState::Closed), (0, BreakerState::Open)] {
        let answers = futures::future::join_all((0..20).map(|_| caller.ask("shop", timeout_ms))).await;
        assert!(answers.into_iter().all(|answer| answer.unwrap() == Source::Fallback));
        assert_eq!(caller.breaker().await, state);
    }
}
