metadata description = 'Alerts on the drained entities. Service Bus measures them, so they fire even with the bridge down.'

param name string
param namespaceId string
@description('Queues and topics. Service Bus has no such metric for one subscription.')
param entityNames string[]
param email string
param backlogThreshold int

var rules = [
  {
    name: 'dead-letters'
    description: 'Messages were dead-lettered. `sbridge dlq list` says why.'
    metric: 'DeadletteredMessages'
    threshold: 0
    window: 'PT5M'
  }
  {
    name: 'backlog'
    description: 'The backlog is not draining. `sbridge status` says why.'
    metric: 'ActiveMessages'
    threshold: backlogThreshold
    window: 'PT15M'
  }
]

resource operators 'Microsoft.Insights/actionGroups@2023-01-01' = {
  name: '${name}-operators'
  location: 'global'
  properties: {
    enabled: true
    groupShortName: take(name, 12)
    emailReceivers: [{ name: 'operators', emailAddress: email, useCommonAlertSchema: true }]
  }
}

resource alerts 'Microsoft.Insights/metricAlerts@2018-03-01' = [
  for rule in rules: {
    name: '${name}-${rule.name}'
    location: 'global'
    properties: {
      description: rule.description
      enabled: true
      severity: 2
      scopes: [namespaceId]
      evaluationFrequency: 'PT1M'
      windowSize: rule.window
      criteria: {
        'odata.type': 'Microsoft.Azure.Monitor.SingleResourceMultipleMetricCriteria'
        allOf: [
          {
            name: rule.name
            criterionType: 'StaticThresholdCriterion'
            metricNamespace: 'Microsoft.ServiceBus/namespaces'
            metricName: rule.metric
            dimensions: [{ name: 'EntityName', operator: 'Include', values: entityNames }]
            // Above the threshold for the whole window, so a spike or `sbridge burst` wakes nobody.
            timeAggregation: 'Minimum'
            operator: 'GreaterThan'
            threshold: rule.threshold
          }
        ]
      }
      actions: [{ actionGroupId: operators.id }]
    }
  }
]
