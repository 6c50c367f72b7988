import type { Environment } from '../../lifecycle/platforms.js'
import type { DrillPlan } from '../plan.js'
import type { ImageTarget } from '../target.js'
import { containerEnvironment } from './environment.js'
import { LOOPBACK, probePortOf, probePortVariables } from './ports.js'

interface CreateCall {
  readonly args: string[]
  /** The text of the file that `args` name. */
  readonly envFile: string
  /** The variables whose values have a line break, which an env file cannot hold. The engine inherits them instead. */
  readonly env: Environment
}

/**
 * Builds the engine's `create` call. No variable's value is in the arguments, which every user of a machine can read.
 */
export function createCallOf(
  image: ImageTarget,
  plan: DrillPlan,
  replica: { name: string; port: number; envFile: string },
): CreateCall {
  const { probePort } = plan
  const variables = Object.entries({
    ...containerEnvironment(plan.platform, {}),
    ...plan.env,
    ...probePortVariables(probePort, image.port),
  })
  const multiline = variables.filter(([, value = '']) => /[\r\n]/.test(value))
  const published = new Map([
    [
      probePortOf(probePort, replica.port),
      probePort?.kind === 'fixed' ? probePort.port : probePortOf(probePort, image.port),
    ],
    [replica.port, image.port],
  ])
  // Docker's --entrypoint takes one word, so the rest goes before the command.
  const [entrypoint = '', ...entrypointArgs] = image.entrypoint ?? []
  const args = [
    ...['create', '--name', replica.name, '--label', 'lameduck-drill', '--pull', 'never'],
    // With a stop timeout of 0, Podman's "rm --force" kills at once, as Docker's does.
    ...['--stop-signal', plan.stopSignal, '--stop-timeout', '0', '--log-driver', 'json-file'],
    ...(replica.port > 0
      ? [...published].flatMap(([outer, inner]) => ['--publish', `${LOOPBACK}:${outer}:${inner}`])
      : []),
    // Podman adds its own name for the host by default.
    ...(image.engine === 'docker' ? ['--add-host', 'host.docker.internal:host-gateway'] : []),
    ...['--env-file', replica.envFile, ...multiline.flatMap(([name]) => ['--env', name])],
    ...(image.init ? ['--init'] : []),
    ...(image.entrypoint ? [`--entrypoint=${entrypoint}`] : []),
    image.id,
    ...[...entrypointArgs, ...image.command].map((word) => word.replaceAll('{port}', String(image.port))),
  ]
  const lines = variables
    .filter((entry) => !multiline.includes(entry))
    .map(([name, value = '']) => `${name}=${value}\n`)
  return { args, envFile: lines.join(''), env: Object.fromEntries(multiline) }
}
