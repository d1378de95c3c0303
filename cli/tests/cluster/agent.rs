//! Reporting to an operator as a node's agent would.

use futures::TryStreamExt;
use tidemark_proto::agent::NodeReport;
use tidemark_proto::agent::agent_service_client::AgentServiceClient;

/// Returns once the replica at this gRPC address has taken every report.
#[tokio::main(flavor = "current_thread")]
pub async fn report(grpc: &str, token: &str, reports: Vec<NodeReport>) -> Result<(), tonic::Status> {
    let channel = tonic::transport::Channel::from_shared(format!("http://{grpc}")).unwrap();
    let mut request = tonic::Request::new(futures::stream::iter(reports));
    request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    let answers = AgentServiceClient::new(channel.connect().await.unwrap()).report(request).await?;
    answers.into_inner().try_for_each(async |_| Ok(())).await
}
