metadata description = 'A new namespace and its entities.'

@export()
@description('A queue, or a topic with a subscription. `sessions` says whether it requires sessions.')
type entity = { queue: string?, topic: string?, subscription: string?, sessions: bool? }

param namespaceName string
param location string
param queues entity[]
param subscriptions entity[]
param otherTopics string[]
param responseTopic string
param responseSubscriptions string[]
param responseDuplicateDetection bool

var events = !empty(responseTopic)
var topicNames = union(map(subscriptions, each => each.topic!), otherTopics)
var delivery = {
  // Otherwise a message that expires during a pause or an outage is dropped.
  deadLetteringOnMessageExpiration: true
  lockDuration: 'PT1M'
  maxDeliveryCount: 10
}

resource namespace 'Microsoft.ServiceBus/namespaces@2021-11-01' = {
  name: namespaceName
  location: location
  sku: { name: 'Standard', tier: 'Standard' }
  properties: { disableLocalAuth: true }
}

resource requestQueues 'Microsoft.ServiceBus/namespaces/queues@2021-11-01' = [
  for each in queues: {
    parent: namespace
    name: each.queue!
    properties: { ...delivery, maxSizeInMegabytes: 5120, requiresSession: each.?sessions ?? false }
  }
]

resource requestTopics 'Microsoft.ServiceBus/namespaces/topics@2021-11-01' = [
  for topic in topicNames: {
    parent: namespace
    name: topic
    properties: { maxSizeInMegabytes: 5120 }
  }
]

resource requestSubscriptions 'Microsoft.ServiceBus/namespaces/topics/subscriptions@2021-11-01' = [
  for each in subscriptions: {
    #disable-next-line use-parent-property // its parent is one of a loop's topics
    name: '${namespaceName}/${each.topic!}/${each.subscription!}'
    properties: { ...delivery, requiresSession: each.?sessions ?? false }
    dependsOn: [requestTopics]
  }
]

resource responses 'Microsoft.ServiceBus/namespaces/topics@2021-11-01' = if (events) {
  parent: namespace
  // Resource Manager checks the name even of a resource that it skips.
  name: events ? responseTopic : 'none'
  properties: {
    // Unread events expire, or a forgotten subscription would fill the topic for everyone.
    defaultMessageTimeToLive: 'P14D'
    maxSizeInMegabytes: 5120
    // Drops a late copy of an event. The window outlasts the 5 minutes for which the bridge waits for one.
    requiresDuplicateDetection: responseDuplicateDetection
    duplicateDetectionHistoryTimeWindow: responseDuplicateDetection ? 'PT10M' : null
  }
}

resource listeners 'Microsoft.ServiceBus/namespaces/topics/subscriptions@2021-11-01' = [
  for listener in responseSubscriptions: if (events) {
    parent: responses
    name: listener
    properties: { lockDuration: 'PT1M', maxDeliveryCount: 10 }
  }
]
