import { describeStatus, GRPC_UNIMPLEMENTED, statusOf } from '../outcomes.js'
import type { DrillPlan } from '../plan.js'
import { GRPC_PREFIX_BYTES, GrpcUpstream, HEALTH_CHECK_PATH } from './grpc-upstream.js'
import type { Answer } from './upstream.js'

/** In place of a probe's path, `grpc` asks the health service about the whole server, and `grpc:NAME` about one name. */
const HEALTH_PROBE = /^grpc(?::(\S*))?$/
export const WHOLE_SERVER = 'grpc'
const READINESS = 'grpc:readiness'
const LIVENESS = 'grpc:liveness'
const UNKNOWN_NAME = 'grpc:lameduck-drill-no-such-service'

// The request and the response each have a single field, number 1.
const SERVICE_TAG = 0x0a
const STATUS_TAG = 0x08
const SERVING_STATUSES = ['UNKNOWN', 'SERVING', 'NOT_SERVING', 'SERVICE_UNKNOWN']

export const isHealthProbe = (path: string) => HEALTH_PROBE.test(path)

export function mayHaveHealthService({ protocol, ready = '', live = '' }: DrillPlan): boolean {
  return protocol === 'grpc' || isHealthProbe(ready) || isHealthProbe(live)
}

/** Makes one health check on a new connection, as the kubelet does. `status` is what an HTTP probe would have got. */
export async function checkHealth(origin: string, probe: string, timeout: number): Promise<Answer> {
  const upstream = new GrpcUpstream(origin, 'new')
  const answer = await upstream.send({
    method: 'POST',
    path: HEALTH_CHECK_PATH,
    headers: { 'user-agent': 'kube-probe/1.33' },
    body: encodeRequest(HEALTH_PROBE.exec(probe)?.[1] ?? '').toString('hex'),
    timeout,
    sample: true,
  })
  await upstream.destroy()
  if (!answer) return { ending: 'refused', status: 0, reused: false }
  const { ending, grpcStatus, body = '' } = answer
  if (ending !== 'answered') return { ending, status: 0, reused: false }
  if (grpcStatus === undefined) return answer
  if (grpcStatus !== 0) {
    // A missing health service counts as 404, because waiting for it is as useless as waiting for a missing path.
    const status = grpcStatus === GRPC_UNIMPLEMENTED ? 404 : statusOf(answer)
    return { ending, status, statusName: describeStatus(answer), reused: false }
  }
  const statusName = decodeResponse(Buffer.from(body).subarray(GRPC_PREFIX_BYTES))
  return { ...answer, status: statusName === 'SERVING' ? 200 : 503, statusName }
}

/**
 * Finds the probes among the names that the health service knows. Returns undefined if the port gives no gRPC answer.
 */
export async function discoverHealth(
  origin: string,
  given: Pick<DrillPlan, 'ready' | 'live'>,
  timeout: number,
): Promise<{ paths: { ready: string | null; live: string | null }; refusesEverything: boolean } | undefined> {
  const probes = [UNKNOWN_NAME, WHOLE_SERVER, READINESS, LIVENESS]
  const answers = await Promise.all(probes.map((probe) => checkHealth(origin, probe, timeout)))
  if (answers.some(({ ending }) => ending !== 'answered')) return undefined
  const isKnown = (answer?: Answer) => answer?.grpcStatus === 0 && answer.statusName !== 'SERVICE_UNKNOWN'
  const known = probes.filter((_, index) => isKnown(answers[index]))
  // If the server answers for any name, `grpc:liveness` would only repeat its readiness, so the names are not used.
  const found = known.includes(UNKNOWN_NAME) ? [WHOLE_SERVER] : known
  const ready = given.ready ?? [READINESS, WHOLE_SERVER].find((probe) => found.includes(probe)) ?? null
  const live = given.live ?? (found.includes(LIVENESS) ? LIVENESS : null)
  return { paths: { ready, live }, refusesEverything: ready === null && answers.some(({ status }) => status === 503) }
}

function encodeRequest(service: string): Buffer {
  const name = Buffer.from(service)
  if (name.length === 0) return name
  const header = [SERVICE_TAG]
  let length = name.length
  for (; length >= 128; length >>= 7) header.push((length % 128) + 128)
  return Buffer.concat([Buffer.from([...header, length]), name])
}

/** Protobuf leaves out a field whose value is 0. */
function decodeResponse([tag, status = 0]: Buffer): string {
  return SERVING_STATUSES[tag === STATUS_TAG ? status : 0] ?? 'UNKNOWN'
}
