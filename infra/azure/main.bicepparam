using 'main.bicep'

param registryName = readEnvironmentVariable('REGISTRY')
param image = readEnvironmentVariable('IMAGE')
param alertEmail = readEnvironmentVariable('ALERT_EMAIL')
param entraAppId = readEnvironmentVariable('ENTRA_APP_ID')
