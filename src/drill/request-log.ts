import { CONNECTION_KINDS, type ConnectionKind, ENDINGS, type Ending, type RequestFacts } from './timeline.js'

const OFFSET = { sentAt: 0, duration: 8, replica: 12, path: 14, status: 16, connection: 18, ending: 19 }
const RECORD_BYTES = 20
const RECORDS_PER_BLOCK = 4096

/** Packs each request into 20 bytes, so that a million take 20 MB and give the garbage collector nothing to trace. */
export class RequestLog implements Iterable<RequestFacts> {
  readonly #blocks: DataView[] = []
  #count = 0

  add(request: RequestFacts): void {
    const { block, start } = this.#locate(this.#count++)
    block.setFloat64(start + OFFSET.sentAt, request.sentAt)
    block.setFloat32(start + OFFSET.duration, request.endedAt - request.sentAt)
    block.setUint16(start + OFFSET.replica, request.replica)
    block.setUint16(start + OFFSET.path, request.path)
    block.setUint16(start + OFFSET.status, request.status)
    block.setUint8(start + OFFSET.connection, CONNECTION_KINDS.indexOf(request.connection))
    block.setUint8(start + OFFSET.ending, ENDINGS.indexOf(request.ending))
  }

  *[Symbol.iterator](): Iterator<RequestFacts> {
    for (let index = 0; index < this.#count; index++) {
      const { block, start } = this.#locate(index)
      const sentAt = block.getFloat64(start + OFFSET.sentAt)
      yield {
        sentAt,
        endedAt: sentAt + block.getFloat32(start + OFFSET.duration),
        replica: block.getUint16(start + OFFSET.replica),
        path: block.getUint16(start + OFFSET.path),
        status: block.getUint16(start + OFFSET.status),
        connection: CONNECTION_KINDS[block.getUint8(start + OFFSET.connection)] as ConnectionKind,
        ending: ENDINGS[block.getUint8(start + OFFSET.ending)] as Ending,
      }
    }
  }

  #locate(index: number): { block: DataView; start: number } {
    const blockIndex = Math.floor(index / RECORDS_PER_BLOCK)
    this.#blocks[blockIndex] ??= new DataView(new ArrayBuffer(RECORDS_PER_BLOCK * RECORD_BYTES))
    return { block: this.#blocks[blockIndex], start: (index % RECORDS_PER_BLOCK) * RECORD_BYTES }
  }
}
