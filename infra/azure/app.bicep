metadata description = 'One part of the image as a container app.'

import { partIdentity } from 'identity.bicep'

@export()
type appPlatform = { location: string, environmentId: string, registry: string, vaultUrl: string, pullerId: string }

param name string
param platform appPlatform
param image string

@description('What follows `sbridge`.')
param arguments string[]

@description('Environment variables by name. Empty ones are left out.')
param settings object

@description('Environment variables by name, kept as secrets of the app.')
@secure()
param secrets object

@description('Environment variables by name, each with the name of its secret in the Key Vault.')
param vaultNames object

@description('The text of a routes file, to mount and to name in BRIDGE_ROUTES_FILE.')
@secure()
param routes string = ''

param identity partIdentity

@description('Identities that the platform can use, and the container cannot.')
param platformIdentityIds string[] = []

@description('A port to serve over HTTPS to the other apps.')
param internalPort int?

@description('Serves that port to the whole private network too. The environment has no public address.')
param servesNetwork bool = false

@description('A storage of the environment to mount on /app/.sbridge.')
param storageName string = ''

param probes array = []
param scale object

var allIdentities = concat(
  [{ identity: identity.id, lifecycle: 'Main' }],
  map(concat(platformIdentityIds, [platform.pullerId]), id => { identity: id, lifecycle: 'None' })
)

var hasRoutes = !empty(routes)
var routesFolder = '/etc/sbridge'
// A changed secret restarts nothing, so the file's digest is in its name, which makes a new revision.
var routesFile = 'routes-${uniqueString(routes)}.toml'
var allSettings = {
  AZURE_CLIENT_ID: identity.clientId
  ...settings
  ...(hasRoutes ? { BRIDGE_ROUTES_FILE: '${routesFolder}/${routesFile}' } : {})
}
var routesVolume = { name: 'routes', storageType: 'Secret', secrets: [{ secretRef: 'routes-file', path: routesFile }] }
var dataVolume = {
  name: 'data'
  storageType: 'AzureFile'
  storageName: storageName
  mountOptions: 'uid=10001,gid=10001,dir_mode=0700,file_mode=0600'
}

func secretName(variable string) string => toLower(replace(variable, '_', '-'))

#disable-next-line BCP081 // an older Bicep has no types for this version
resource app 'Microsoft.App/containerApps@2025-01-01' = {
  name: name
  location: platform.location
  identity: {
    type: 'UserAssigned'
    userAssignedIdentities: toObject(allIdentities, entry => entry.identity, entry => {})
  }
  properties: {
    environmentId: platform.environmentId
    workloadProfileName: 'Consumption'
    configuration: {
      activeRevisionsMode: 'Single'
      identitySettings: allIdentities
      registries: [{ server: platform.registry, identity: platform.pullerId }]
      secrets: concat(
        map(items(secrets), secret => { name: secretName(secret.key), value: secret.value }),
        map(items(vaultNames), each => {
          name: secretName(each.key)
          keyVaultUrl: '${platform.vaultUrl}/secrets/${each.value}'
          identity: platform.pullerId
        }),
        hasRoutes ? [{ name: 'routes-file', value: routes }] : []
      )
      ingress: internalPort == null ? null : { external: servesNetwork, allowInsecure: false, targetPort: internalPort }
    }
    template: {
      terminationGracePeriodSeconds: 30 // a part takes up to 25 s to finish or hand back its work
      containers: [
        {
          name: 'sbridge'
          image: '${platform.registry}/${image}'
          args: arguments
          env: concat(
            map(
              filter(items(allSettings), setting => !empty(setting.value)),
              setting => { name: setting.key, value: setting.value }
            ),
            map(items({ ...secrets, ...vaultNames }), secret => { name: secret.key, secretRef: secretName(secret.key) })
          )
          resources: { cpu: 1, memory: '2Gi' }
          probes: probes
          volumeMounts: concat(
            hasRoutes ? [{ volumeName: 'routes', mountPath: routesFolder }] : [],
            empty(storageName) ? [] : [{ volumeName: 'data', mountPath: '/app/.sbridge' }]
          )
        }
      ]
      volumes: concat(hasRoutes ? [routesVolume] : [], empty(storageName) ? [] : [dataVolume])
      scale: scale
    }
  }
}

output host string = internalPort == null ? '' : app.properties.configuration.ingress.fqdn
