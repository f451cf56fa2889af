metadata description = 'Gives one identity one role on some entities of a namespace, and changes nothing else there.'

import { entity } from 'bus.bicep'

param namespaceName string
param identityId string
param principalId string
param role 'Receiver' | 'Sender' | 'Owner'
param queues entity[] = []
param topics string[] = []
param subscriptions entity[] = []

var roleIds = {
  Receiver: '4f6d3b9b-027b-4f4c-9142-0e5a2a2247e0'
  Sender: '69a216fc-b8fb-44d8-bc22-1f3c2cd27a39'
  Owner: '090c5cfd-751d-490a-894a-3ce6f1109419'
}
var roleId = subscriptionResourceId('Microsoft.Authorization/roleDefinitions', roleIds[role])
var assignment = { roleDefinitionId: roleId, principalId: principalId, principalType: 'ServicePrincipal' }

resource queue 'Microsoft.ServiceBus/namespaces/queues@2021-11-01' existing = [
  for each in queues: { name: '${namespaceName}/${each.queue!}' }
]

resource onQueues 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for (each, i) in queues: {
    name: guid(queue[i].id, identityId, roleId)
    scope: queue[i]
    properties: assignment
  }
]

resource topic 'Microsoft.ServiceBus/namespaces/topics@2021-11-01' existing = [
  for each in topics: { name: '${namespaceName}/${each}' }
]

resource onTopics 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for (each, i) in topics: {
    name: guid(topic[i].id, identityId, roleId)
    scope: topic[i]
    properties: assignment
  }
]

resource topicSubscription 'Microsoft.ServiceBus/namespaces/topics/subscriptions@2021-11-01' existing = [
  for each in subscriptions: { name: '${namespaceName}/${each.topic!}/${each.subscription!}' }
]

resource onSubscriptions 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for (each, i) in subscriptions: {
    name: guid(topicSubscription[i].id, identityId, roleId)
    scope: topicSubscription[i]
    properties: assignment
  }
]
