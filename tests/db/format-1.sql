-- A cache as format 1 was first released. Every later release must open it whole, so it never changes.
PRAGMA application_id = 1397773133;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE cubins (
  source TEXT NOT NULL,
  architecture INTEGER NOT NULL,
  compiler TEXT NOT NULL,
  image BLOB NOT NULL,
  checksum TEXT NOT NULL,
  saved_at INTEGER NOT NULL,
  PRIMARY KEY (source, architecture, compiler)
);
CREATE TABLE live (
  id INTEGER PRIMARY KEY,
  device TEXT NOT NULL,
  problem TEXT NOT NULL,
  config TEXT NOT NULL,
  route TEXT NOT NULL,
  launches INTEGER NOT NULL,
  batch REAL NOT NULL,
  time_us REAL NOT NULL,
  samples INTEGER NOT NULL,
  bytes REAL NOT NULL,
  saved_at INTEGER NOT NULL,
  UNIQUE (device, problem)
);
INSERT INTO "live" VALUES(1,'cpu: AMD EPYC, 2 cores','op=sparse-linear direction=forward dtype=float32 index=int64 inputs=4 width=4 psqt=0 max_active=2 values=0 bias=0 activation=none alignment=16 bucket=64','cpu_slices(slice=16,threads=2,vector=16)','default',3,1.0,7.8099992606439627707e-01,3,0.0,1798211139);
CREATE TABLE marks (name TEXT PRIMARY KEY);
CREATE TABLE misses (
  id INTEGER PRIMARY KEY,
  device TEXT NOT NULL,
  problem TEXT NOT NULL,
  batch INTEGER NOT NULL,
  sample BLOB NOT NULL,
  UNIQUE (device, problem)
);
INSERT INTO "misses" VALUES(1,'cpu: AMD EPYC, 2 cores','op=sparse-linear direction=forward dtype=float32 index=int64 inputs=4 width=4 psqt=0 max_active=2 values=0 bias=0 activation=none alignment=16 bucket=64',1,X'7801636260606004622620060000340006');
CREATE TABLE runs (
  id INTEGER PRIMARY KEY,
  uid TEXT NOT NULL UNIQUE,
  device TEXT NOT NULL,
  compiler TEXT NOT NULL,
  shape TEXT NOT NULL,
  bucket INTEGER NOT NULL,
  batch INTEGER NOT NULL,
  preset TEXT NOT NULL,
  workload TEXT NOT NULL,
  real_sample INTEGER NOT NULL,
  label TEXT NOT NULL,
  seed INTEGER NOT NULL,
  strategy TEXT NOT NULL,
  budget_s REAL NOT NULL,
  started_at INTEGER NOT NULL,
  finished INTEGER NOT NULL,
  facts TEXT NOT NULL
);
INSERT INTO "runs" VALUES(1,'06e8470f8ae493f4b03670541c5891f9','cpu: AMD EPYC, 2 cores','built-in','op=embedding-bag direction=forward dtype=float32 index=int64 inputs=50 width=4 psqt=0 max_active=2 values=0 bias=0 activation=none alignment=16 pooling=sum offsets=0 gradient=dense values_gradient=0 outputs=0 tf32=0 tiered=0',64,64,'','generated:zipf-1.05x2',0,'first',0,'exhaustive',60.0,1798211136,1,'architecture=0
driver=
l2_bytes=0
mean_entries=2.000
name=AMD EPYC
processors=2
shared_bytes_per_block=0
skew=0.3438,0.4609,0.5781,0.7031,0.8594,0.9844
threads_per_processor=2048
touched_rows=34
');
INSERT INTO "runs" VALUES(2,'1b4c93c3e1e87a3bb86c7f4ff341c989','cpu: AMD EPYC, 2 cores','built-in','op=embedding-bag direction=backward dtype=float32 index=int64 inputs=50 width=4 psqt=0 max_active=2 values=0 bias=0 activation=none alignment=16 pooling=sum offsets=0 gradient=dense values_gradient=0 outputs=0 tf32=0 tiered=0',64,64,'','generated:zipf-1.05x2',0,'first',0,'exhaustive',60.0,1798211136,1,'architecture=0
driver=
l2_bytes=0
mean_entries=2.000
name=AMD EPYC
processors=2
shared_bytes_per_block=0
skew=0.3438,0.4609,0.5781,0.7031,0.8594,0.9844
threads_per_processor=2048
touched_rows=34
');
INSERT INTO "runs" VALUES(3,'d9c3d9e60b536b2ac837f0e9a1985dcb','cpu: AMD EPYC, 2 cores','built-in','op=composed-transformer direction=forward dtype=float32 index=int32 inputs=50 width=12 psqt=4 max_active=2 values=0 bias=1 activation=none alignment=16 tables=20,30/5 rounding=binary',64,64,'','generated:halfka',0,'',0,'exhaustive',60.0,1798211136,1,'architecture=0
driver=
l2_bytes=0
mean_entries=1.562
name=AMD EPYC
processors=2
shared_bytes_per_block=0
skew=0.0600,0.1150,0.2150,0.3600,0.5850,0.8800
threads_per_processor=2048
touched_rows=46
');
INSERT INTO "runs" VALUES(4,'d81214290fd11c3f307a02a872632100','cpu: AMD EPYC, 2 cores','built-in','op=composed-transformer direction=backward dtype=float32 index=int32 inputs=50 width=12 psqt=4 max_active=2 values=0 bias=1 activation=none alignment=16 tables=20,30/5 rounding=binary',64,64,'','generated:halfka',0,'',0,'exhaustive',60.0,1798211136,1,'architecture=0
driver=
l2_bytes=0
mean_entries=1.562
name=AMD EPYC
processors=2
shared_bytes_per_block=0
skew=0.0600,0.1150,0.2150,0.3600,0.5850,0.8800
threads_per_processor=2048
touched_rows=46
');
CREATE TABLE trials (
  id INTEGER PRIMARY KEY,
  run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
  config TEXT NOT NULL,
  source TEXT NOT NULL,
  status TEXT NOT NULL,
  time_us REAL NOT NULL,
  spread REAL NOT NULL,
  samples INTEGER NOT NULL,
  registers INTEGER NOT NULL,
  local_bytes INTEGER NOT NULL,
  shared_bytes INTEGER NOT NULL,
  occupancy REAL NOT NULL,
  elapsed_s REAL NOT NULL,
  log TEXT NOT NULL
);
INSERT INTO "trials" VALUES(1,1,'cpu_rows(task_rows=64,threads=2)','60fc3e991b161064ec8ba5d437053b49','ok',1.4125000689091393724e+00,3.62122695819431378305e-02,32,0,0,0,0.0,1.86797900005331030115e-03,'');
INSERT INTO "trials" VALUES(2,1,'cpu_rows(task_rows=16,threads=1)','beeaafe6c007965bef7d03a396fb3b7e','ok',2.87400007437099702656e+00,0.0,1,0,0,0,0.0,6.08924600010141148231e-03,'');
INSERT INTO "trials" VALUES(3,1,'cpu_rows(task_rows=64,threads=1)','e24bd77be707965bef7d0c6845d65891','ok',4.06600020141922868788e+00,0.0,1,0,0,0,0.0,1.02621020000697171781e-02,'');
INSERT INTO "trials" VALUES(4,1,'cpu_rows(task_rows=256,threads=1)','0a6a4ad35856031faed01b9c78778cca','ok',3.2339999052055645734e+00,0.0,1,0,0,0,0.0,1.390965900009177858e-02,'');
INSERT INTO "trials" VALUES(5,1,'cpu_rows(task_rows=1024,threads=1)','80458a80bed5d7fc1e4d28d948253752','ok',3.64599964086664840579e+00,0.0,1,0,0,0,0.0,1.77054860000680491793e-02,'');
INSERT INTO "trials" VALUES(6,1,'cpu_rows(task_rows=16,threads=2)','3d9d5b7d14161064ec8b9d10760f3ef6','ok',2.1830001060152426362e+00,0.0,1,0,0,0,0.0,2.23575919999348116107e-02,'');
INSERT INTO "trials" VALUES(7,1,'cpu_rows(task_rows=256,threads=2)','a5beae75ae262c2f0fc7f236e61bb9f2','ok',4.17599994761985726654e+00,0.0,1,0,0,0,0.0,2.67025729999659233726e-02,'');
INSERT INTO "trials" VALUES(8,1,'cpu_rows(task_rows=1024,threads=2)','1766d9b00df85de86df4ad69671bde8a','ok',2.63400033873040229082e+00,0.0,1,0,0,0,0.0,3.12034950002271216362e-02,'');
INSERT INTO "trials" VALUES(9,2,'cpu_rows(task_rows=64,threads=2)','54b0b80dc023e6a364f2744cdd5f4093','ok',2.22300013774656690657e+00,1.9341258142442082496e-02,32,0,0,0,0.0,4.77508000130910659208e-04,'');
INSERT INTO "trials" VALUES(10,2,'cpu_rows(task_rows=16,threads=1)','eac176c3c6bf2c2a19e59dde21b7881a','ok',3.64499965144204907119e+00,0.0,1,0,0,0,0.0,2.16760400007842690683e-03,'');
INSERT INTO "trials" VALUES(11,2,'cpu_rows(task_rows=64,threads=1)','275c199e92bf2c10e4f15631cbb4897b','ok',3.25400014844490215182e+00,0.0,1,0,0,0,0.0,3.62690700012535671703e-03,'');
INSERT INTO "trials" VALUES(12,2,'cpu_rows(task_rows=256,threads=1)','275c199e92bf2c10e4f15631cbb4897b','ok',3.48499997926410287618e+00,0.0,1,0,0,0,0.0,5.12771700005032471381e-03,'');
INSERT INTO "trials" VALUES(13,2,'cpu_rows(task_rows=1024,threads=1)','275c199e92bf2c10e4f15631cbb4897b','ok',3.35500044457148760557e+00,0.0,1,0,0,0,0.0,0.00710068600028535,'');
INSERT INTO "trials" VALUES(14,2,'cpu_rows(task_rows=16,threads=2)','8590c946d423e6bc9a56805283faf352','ok',1.07060000118508469313e+01,0.0,1,0,0,0,0.0,1.0098890999870491214e-02,'');
INSERT INTO "trials" VALUES(15,2,'cpu_rows(task_rows=256,threads=2)','54b0b80dc023e6a364f2744cdd5f4093','ok',3.6450001061894,0.0,1,0,0,0,0.0,1.18827950000195414759e-02,'');
INSERT INTO "trials" VALUES(16,2,'cpu_rows(task_rows=1024,threads=2)','54b0b80dc023e6a364f2744cdd5f4093','ok',6.43899966235039755702e+00,0.0,1,0,0,0,0.0,1.54325470002731890417e-02,'');
INSERT INTO "trials" VALUES(17,3,'cpu_slices(slice=16,threads=2,vector=16)','a30149e1c7cc89af1da1044fc713bee3','ok',1.03704999219189630821e+01,4.43900961064606497386e-02,32,0,0,0,0.0,1.09406199999284581281e-03,'');
INSERT INTO "trials" VALUES(18,3,'cpu_slices(slice=16,threads=1,vector=4)','6547deb85aaeb7336935a956f574f8ab','ok',9.5445000170002458617e+00,2.57080414382537363049e-02,32,0,0,0,0.0,7.15994399979535955935e-03,'');
INSERT INTO "trials" VALUES(19,3,'cpu_slices(slice=16,threads=1,vector=8)','1e5d35091e6e646facda04de51574adb','ok',1.86269999176147393882e+01,0.0,1,0,0,0,0.0,1.00421570000435167457e-02,'');
INSERT INTO "trials" VALUES(20,3,'cpu_slices(slice=16,threads=1,vector=16)','c6c433acbf35e30ccd02a5aa2fd72947','ok',1.15174998427391983568e+01,3.09585623784658821311e-02,2,0,0,0,0.0,1.21034219996545289177e-02,'');
INSERT INTO "trials" VALUES(21,3,'cpu_slices(slice=16,threads=2,vector=4)','8b48ea79041b35d254c2fe7227b28557','ok',1.1547499752850853838e+01,3.47298647014859726556e-02,2,0,0,0,0.0,1.50386329996763379313e-02,'');
INSERT INTO "trials" VALUES(22,3,'cpu_slices(slice=16,threads=2,vector=8)','a7c36b0a0db4410b27b4d38bcbd595e3','ok',1.52229999912378843873e+01,0.0,1,0,0,0,0.0,1.88145809997877222485e-02,'');
INSERT INTO "trials" VALUES(23,4,'cpu_slices(slice=16,threads=2,vector=16)','b93ed193c1e2b9c4e7a8d7a6f162cd46','ok',1.39705000492540420964e+01,6.27190460171734437411e-02,32,0,0,0,0.0,1.92939999988084309734e-03,'');
INSERT INTO "trials" VALUES(24,4,'cpu_slices(slice=16,threads=1,vector=4)','a27d81e49927cd41abc686704afc1863','ok',1.21579998904053354635e+01,4.51804214282653937573e-02,32,0,0,0,0.0,4.89473599964185268618e-03,'');
INSERT INTO "trials" VALUES(25,4,'cpu_slices(slice=16,threads=1,vector=8)','30669a7ec43d523bb551e84c942a7f53','ok',1.79170001501915976405e+01,0.0,1,0,0,0,0.0,6.92886099977840785868e-03,'');
INSERT INTO "trials" VALUES(26,4,'cpu_slices(slice=16,threads=1,vector=16)','7e284f23f3d50ae0bb5fc02994fbb251','ok',1.36054998165491269901e+01,1.04066850151011188602e-02,2,0,0,0,0.0,8.55231799960165517404e-03,'');
INSERT INTO "trials" VALUES(27,4,'cpu_slices(slice=16,threads=2,vector=4)','4bbf73f1401b61c6d679a0e90f02e310','ok',9.99999997475242707878e+00,1.18607757284967321731e-02,32,0,0,0,0.0,1.0424552999666047981e-02,'');
INSERT INTO "trials" VALUES(28,4,'cpu_slices(slice=16,threads=2,vector=8)','716e689915e9de66f4c25f58ef703b36','ok',1.32190002659626770764e+01,1.12156575781069585417e-02,2,0,0,0,0.0,1.18885739998404460493e-02,'');
CREATE TABLE winners (
  device TEXT NOT NULL,
  shape TEXT NOT NULL,
  bucket INTEGER NOT NULL,
  compiler TEXT NOT NULL,
  run INTEGER NOT NULL REFERENCES runs,
  config TEXT NOT NULL,
  source TEXT NOT NULL,
  time_us REAL NOT NULL,
  spread REAL NOT NULL,
  samples INTEGER NOT NULL,
  default_us REAL NOT NULL,
  classic_us REAL NOT NULL,
  noise TEXT NOT NULL,
  PRIMARY KEY (device, shape, bucket, compiler)
);
INSERT INTO "winners" VALUES('cpu: AMD EPYC, 2 cores','op=embedding-bag direction=forward dtype=float32 index=int64 inputs=50 width=4 psqt=0 max_active=2 values=0 bias=0 activation=none alignment=16 pooling=sum offsets=0 gradient=dense values_gradient=0 outputs=0 tf32=0 tiered=0',64,'built-in',1,'cpu_rows(task_rows=64,threads=2)','60fc3e991b161064ec8ba5d437053b49',1.53749988385243341326e+00,0.00964282557990274,48,1.53749988385243341326e+00,0.0,'');
INSERT INTO "winners" VALUES('cpu: AMD EPYC, 2 cores','op=embedding-bag direction=backward dtype=float32 index=int64 inputs=50 width=4 psqt=0 max_active=2 values=0 bias=0 activation=none alignment=16 pooling=sum offsets=0 gradient=dense values_gradient=0 outputs=0 tf32=0 tiered=0',64,'built-in',2,'cpu_rows(task_rows=64,threads=2)','54b0b80dc023e6a364f2744cdd5f4093',2.22849985220818780362e+00,3.02705533674671040111e-02,48,2.22849985220818780362e+00,0.0,'');
INSERT INTO "winners" VALUES('cpu: AMD EPYC, 2 cores','op=composed-transformer direction=forward dtype=float32 index=int32 inputs=50 width=12 psqt=4 max_active=2 values=0 bias=1 activation=none alignment=16 tables=20,30/5 rounding=binary',64,'built-in',3,'cpu_slices(slice=16,threads=2,vector=16)','a30149e1c7cc89af1da1044fc713bee3',1.23530001019389601424e+01,1.04596943761359140179e-01,48,1.23530001019389601424e+01,0.0,'');
INSERT INTO "winners" VALUES('cpu: AMD EPYC, 2 cores','op=composed-transformer direction=backward dtype=float32 index=int32 inputs=50 width=12 psqt=4 max_active=2 values=0 bias=1 activation=none alignment=16 tables=20,30/5 rounding=binary',64,'built-in',4,'cpu_slices(slice=16,threads=2,vector=4)','4bbf73f1401b61c6d679a0e90f02e310',9.90400008049619,1.26494065544823387076e-02,48,1.1757500033127143979e+01,0.0,'');
CREATE INDEX runs_by_problem ON runs (device, shape, bucket);
CREATE INDEX trials_by_run ON trials (run);
COMMIT;
