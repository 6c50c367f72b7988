import { createLightship } from 'lightship'
import { createApp, listen } from './shared/app.js'
import { closeServer } from './shared/close-server.js'
import { DRAIN_DELAY, FINISH_TIMEOUT, reportDrainEnded } from './shared/drain.js'

// Replicas share a host here, so its own probe port is any free one, and the app's port repeats its readiness.
const lightship = await createLightship({ port: 0, shutdownDelay: DRAIN_DELAY, shutdownHandlerTimeout: FINISH_TIMEOUT })
const server = listen(createApp(lightship.isServerReady))
server.once('listening', lightship.signalReady)

lightship.registerShutdownHandler(() => {
  reportDrainEnded()
  return closeServer(server)
})
