metadata description = 'Roles for the bridge, the page and the scale rules, only on the entities that they use.'

import { entity } from 'bus.bicep'
import { partIdentity } from 'identity.bicep'

param name string
param location string
param namespaceName string
param namespaceGroup string
param users partIdentity[]
param queues entity[]
param subscriptions entity[]
param responseTopic string
param destinationQueues entity[]
param destinationTopics string[]
param allowBurst bool
param scales bool

resource namespace 'Microsoft.ServiceBus/namespaces@2021-11-01' existing = {
  name: namespaceName
  scope: resourceGroup(namespaceGroup)
}

// Counting messages takes Manage, so the scale rules have an identity that no container can use.
resource scaler 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' = {
  name: '${name}-scaler'
  location: location
}

module receive 'roles.bicep' = [for user in users: {
  name: '${user.name}-receive-${uniqueString(resourceGroup().id)}'
  scope: resourceGroup(namespaceGroup)
  params: {
    namespaceName: namespaceName
    identityId: user.id
    principalId: user.principalId
    role: 'Receiver'
    queues: queues
    subscriptions: subscriptions
  }
}]

module send 'roles.bicep' = [for user in users: {
  name: '${user.name}-send-${uniqueString(resourceGroup().id)}'
  scope: resourceGroup(namespaceGroup)
  params: {
    namespaceName: namespaceName
    identityId: user.id
    principalId: user.principalId
    role: 'Sender'
    queues: map(union(map(concat(allowBurst ? queues : [], destinationQueues), each => each.queue!), []), each => { queue: each })
    topics: union(allowBurst ? map(subscriptions, each => each.topic!) : [], destinationTopics, empty(responseTopic) ? [] : [responseTopic])
  }
}]

module count 'roles.bicep' = if (scales) {
  name: '${name}-count-${uniqueString(resourceGroup().id)}'
  scope: resourceGroup(namespaceGroup)
  params: {
    namespaceName: namespaceName
    identityId: scaler.id
    principalId: scaler.properties.principalId
    role: 'Owner'
    queues: queues
    subscriptions: subscriptions
  }
}

// The endpoint reads https://HOST:443/.
output host string = split(split(namespace.properties.serviceBusEndpoint, '/')[2], ':')[0]
output namespaceId string = namespace.id
output scalerIdentityId string = scaler.id
