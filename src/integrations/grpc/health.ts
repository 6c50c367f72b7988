import type { Server, ServerUnaryCall, ServerWritableStream, sendUnaryData } from '@grpc/grpc-js'
import { invalidOption } from '../../common/errors.js'
import type { ComponentContext } from '../../lifecycle/component.js'

const HEALTH_PATH = '/grpc.health.v1.Health/'
const SERVING = 1
const NOT_SERVING = 2
const SERVICE_UNKNOWN = 3
const NOT_FOUND = 5
/** A readiness check shows a change only when it is run, so the checks are polled while a Watch is open. */
const WATCH_INTERVAL_MS = 1000

type HealthWatch = ServerWritableStream<{ service: string }, number>

export const isHealthCall = (path: string) => path.startsWith(HEALTH_PATH)

/** The standard health service. The name `liveness` is always SERVING, and every other known name reports readiness. */
export class HealthService {
  readonly #methods: ReadonlyMap<string, unknown>
  readonly #context: ComponentContext
  /** Maps each open Watch to the status that it was last sent. */
  readonly #watches = new Map<HealthWatch, number | undefined>()
  #poller: NodeJS.Timeout | undefined

  constructor(server: Server, methods: ReadonlyMap<string, unknown>, context: ComponentContext) {
    this.#methods = methods
    this.#context = context
    if ([...methods.keys()].some(isHealthCall)) {
      throw invalidOption('This server has a health service already. Remove it, or keep it with { health: false }.')
    }
    server.register(`${HEALTH_PATH}Check`, this.#check, encodeResponse, decodeRequest, 'unary')
    server.register(`${HEALTH_PATH}Watch`, this.#watch, encodeResponse, decodeRequest, 'serverStream')
  }

  updateWatches(): void {
    for (const watch of this.#watches.keys()) this.#sendStatus(watch)
  }

  /** Sends each Watch its last status and ends it, because an open Watch would keep its connection from closing. */
  endWatches(): void {
    for (const watch of this.#watches.keys()) {
      this.#sendStatus(watch).then(() => this.#forget(watch) && watch.end())
    }
  }

  readonly #check = async (call: ServerUnaryCall<{ service: string }, number>, respond: sendUnaryData<number>) => {
    const status = await this.#statusOf(call.request.service)
    if (status === SERVICE_UNKNOWN) respond({ code: NOT_FOUND, details: 'There is no such service' })
    else respond(null, status)
  }

  readonly #watch = (watch: HealthWatch) => {
    this.#watches.set(watch, undefined)
    watch.once('cancelled', () => this.#forget(watch))
    this.#poller ??= setInterval(() => this.updateWatches(), WATCH_INTERVAL_MS).unref()
    this.#sendStatus(watch)
  }

  #forget(watch: HealthWatch): boolean {
    const wasOpen = this.#watches.delete(watch)
    if (this.#watches.size === 0) {
      clearInterval(this.#poller)
      this.#poller = undefined
    }
    return wasOpen
  }

  async #sendStatus(watch: HealthWatch): Promise<void> {
    const status = await this.#statusOf(watch.request.service)
    if (!this.#watches.has(watch) || this.#watches.get(watch) === status) return
    this.#watches.set(watch, status)
    watch.write(status)
  }

  async #statusOf(service: string): Promise<number> {
    if (service === 'liveness') return SERVING
    const isServed = (path: string) => path.startsWith(`/${service}/`)
    if (service !== '' && service !== 'readiness' && ![...this.#methods.keys()].some(isServed)) return SERVICE_UNKNOWN
    return (await this.#context.readiness()).status === 'ready' ? SERVING : NOT_SERVING
  }
}

// Each message has a single field, number 1, which is too little to make users install a protobuf library for.
const STATUS_TAG = 0x08
const SERVICE_TAG = 0x0a

function encodeResponse(status: number): Buffer {
  return Buffer.from([STATUS_TAG, status])
}

/** Throws on a malformed message, which grpc-js answers with the status INTERNAL. */
function decodeRequest(message: Buffer): { service: string } {
  if (message[0] !== SERVICE_TAG) return { service: '' }
  // The name's length is a varint: seven bits in each byte, lowest first, with the top bit set if more bytes follow.
  let offset = 1
  let length = 0
  for (let weight = 1, more = true; more; weight *= 128) {
    const byte = message.readUInt8(offset++)
    length += (byte % 128) * weight
    more = byte >= 128
  }
  if (!(offset + length <= message.length)) throw new Error('The service name is cut short')
  return { service: message.toString('utf8', offset, offset + length) }
}
