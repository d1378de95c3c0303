//! Reading the savings.

use tidemark_features::Resource;
use tidemark_proto::v1::{GetSavingsRequest, GetSavingsResponse, NamespaceSavings, ResourceHours};
use tonic::Status;

use super::check_name;
use crate::Handle;
use crate::access::{Right, Sender};
use crate::savings::{self, Amounts};

impl Handle {
    pub(crate) async fn get_savings(
        &self,
        sender: Sender,
        request: GetSavingsRequest,
    ) -> Result<GetSavingsResponse, Status> {
        let wanted = Some(request.namespace).filter(|name| !name.is_empty());
        wanted.as_deref().map(|name| check_name(name, || "namespace".to_owned())).transpose()?;
        let day = |time: Option<tidemark_proto::Timestamp>| time.map(|time| savings::day(time.seconds));
        let days = day(request.from).unwrap_or(i64::MIN)..=day(request.to).unwrap_or(i64::MAX);
        if days.is_empty() {
            return Err(Status::invalid_argument("from is after to"));
        }
        self.limit(&self.authorize(&sender, wanted.as_deref().map_or(Right::ReadAll, Right::Read)).await?)?;

        let snapshot = self.snapshot();
        if let Some(name) = wanted.as_deref().filter(|name| snapshot.entry(name).is_none()) {
            return Err(Status::not_found(format!("the namespace {name:?} is not known")));
        }
        let sum = move || {
            let names =
                snapshot.names().filter(|name| wanted.as_deref().is_none_or(|wanted| wanted == &***name));
            let rows = names.map(|name| {
                let tally = savings::total(&snapshot, name, &days);
                let [cpu, memory] = Resource::ALL.map(|resource| {
                    let Amounts { declared, admitted, used, exempt } = tally.amounts[resource];
                    let [declared, admitted, used, exempt] =
                        [declared, admitted, used, exempt].map(|it| it / resource.unit().1);
                    Some(ResourceHours { declared, admitted, used, exempt })
                });
                NamespaceSavings { namespace: name.to_string(), hours: tally.hours, cpu, memory }
            });
            let mut namespaces: Vec<_> = rows.filter(|row| row.hours > 0.0).collect();
            namespaces.sort_by(|a, b| a.namespace.cmp(&b.namespace));
            GetSavingsResponse { namespaces }
        };
        tokio::task::spawn_blocking(sum).await.map_err(|_| Status::internal("the savings cannot be added up"))
    }
}
