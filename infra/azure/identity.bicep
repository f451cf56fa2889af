metadata description = 'The identity of one part. `register` gives it its role in the queue.'

@export()
type partIdentity = { id: string, name: string, clientId: string, principalId: string }

param name string
param location string

resource own 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' = {
  name: name
  location: location
}

output identity partIdentity = {
  id: own.id
  name: own.name
  clientId: own.properties.clientId
  principalId: own.properties.principalId
}
