BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0002');
CREATE TABLE audit (
	id INTEGER NOT NULL,
	at DOUBLE NOT NULL,
	actor TEXT,
	address TEXT,
	action TEXT NOT NULL,
	workspace_id TEXT,
	workspace TEXT,
	target TEXT NOT NULL,
	outcome TEXT NOT NULL,
	detail TEXT NOT NULL,
	CONSTRAINT pk_audit PRIMARY KEY (id)
);
INSERT INTO "audit" VALUES(1,1.7981896261881461143e+09,NULL,NULL,'create_user',NULL,NULL,'admin','done','');
INSERT INTO "audit" VALUES(2,1.79818962619777846338e+09,NULL,NULL,'create_token',NULL,NULL,'admin','done','From STEPSIGHT_HUB_ADMIN_TOKEN');
INSERT INTO "audit" VALUES(3,1.79818962667401480671e+09,'admin','127.0.0.1','create_workspace','ws-da599f1aee66','vision','vision','done','');
INSERT INTO "audit" VALUES(4,1.79818962674400138852e+09,'admin','127.0.0.1','create_dataset','ws-da599f1aee66','vision','logs','done','file:///srv/hub/root/vision');
INSERT INTO "audit" VALUES(5,1.79818962681197953229e+09,'admin','127.0.0.1','create_user',NULL,NULL,'visitor','done','sso');
INSERT INTO "audit" VALUES(6,1.79818962690317082409e+09,NULL,NULL,'reload_config',NULL,NULL,'','done','');
INSERT INTO "audit" VALUES(7,1.79818962692642021175e+09,NULL,NULL,'apply_groups','ws-da599f1aee66','vision','visitor','done','viewer');
INSERT INTO "audit" VALUES(8,1.79818962763747215273e+09,'admin','127.0.0.1','create_user',NULL,NULL,'developer','done','');
INSERT INTO "audit" VALUES(9,1.7981896276797225475e+09,'admin','127.0.0.1','create_token',NULL,NULL,'developer','done','token-0ffc239879bf');
INSERT INTO "audit" VALUES(10,1.79818962771069860463e+09,'admin','127.0.0.1','set_member','ws-da599f1aee66','vision','developer','done','developer');
INSERT INTO "audit" VALUES(11,1.79818962826292943956e+09,'developer','127.0.0.1','sign_in',NULL,NULL,'developer','done','');
INSERT INTO "audit" VALUES(12,1.79818962883490681648e+09,NULL,'127.0.0.1','check_password',NULL,NULL,'developer','refused','');
INSERT INTO "audit" VALUES(13,1798189628.87874,'developer','127.0.0.1','create_job','ws-da599f1aee66','vision','job-9e8af52bc4ed','done','train');
INSERT INTO "audit" VALUES(14,1.79818962896542382237e+09,'developer','127.0.0.1','create_instance','ws-da599f1aee66','vision','pooled','done','quota');
INSERT INTO "audit" VALUES(15,1.79818963028522753712e+09,'developer','127.0.0.1','create_share','ws-da599f1aee66','vision','pooled','done','share-a8ba9c3d658c');
INSERT INTO "audit" VALUES(16,1.79818963036657714841e+09,'admin','127.0.0.1','create_instance','ws-da599f1aee66','vision','paid','done','pay-as-you-go');
INSERT INTO "audit" VALUES(17,1.79818963290525102617e+09,'admin','127.0.0.1','stop_instance','ws-da599f1aee66','vision','paid','done','');
INSERT INTO "audit" VALUES(18,1.79818963310810160638e+09,'admin','127.0.0.1','change_instance','ws-da599f1aee66','vision','paid','done','mounts');
CREATE TABLE datasets (
	id TEXT NOT NULL,
	workspace_id TEXT NOT NULL,
	owner_id TEXT NOT NULL,
	name TEXT NOT NULL,
	description TEXT NOT NULL,
	network TEXT,
	created_at DOUBLE NOT NULL,
	uri TEXT,
	endpoint TEXT,
	bucket_region TEXT,
	sealed_keys TEXT,
	CONSTRAINT pk_datasets PRIMARY KEY (id),
	CONSTRAINT fk_datasets_owner_id FOREIGN KEY(owner_id) REFERENCES users (id),
	CONSTRAINT fk_datasets_workspace_id FOREIGN KEY(workspace_id) REFERENCES workspaces (id) ON DELETE CASCADE,
	CONSTRAINT uq_datasets_workspace_id_name UNIQUE (workspace_id, name)
);
INSERT INTO "datasets" VALUES('data-1ae399bfdcb0','ws-da599f1aee66','user-56875b6ef4a6','logs','',NULL,1.79818962674259614944e+09,'file:///srv/hub/root/vision',NULL,NULL,NULL);
CREATE TABLE facts (
	name TEXT NOT NULL,
	value TEXT NOT NULL,
	until DOUBLE,
	CONSTRAINT pk_facts PRIMARY KEY (name)
);
INSERT INTO "facts" VALUES('key','5f94d0928a97f92613dab6e95a29842075a36439241baf747abbd13f67b5af13',NULL);
INSERT INTO "facts" VALUES('reconciler','local',NULL);
CREATE TABLE guesses (
	id TEXT NOT NULL,
	user_name TEXT NOT NULL,
	address TEXT NOT NULL,
	at DOUBLE NOT NULL,
	CONSTRAINT pk_guesses PRIMARY KEY (id)
);
INSERT INTO "guesses" VALUES('guess-764a83170740','developer','127.0.0.1',1.79818962828301882744e+09);
CREATE TABLE instances (
	id TEXT NOT NULL,
	workspace_id TEXT NOT NULL,
	owner_id TEXT NOT NULL,
	name TEXT,
	description TEXT NOT NULL,
	visibility TEXT NOT NULL,
	region TEXT NOT NULL,
	created_at DOUBLE NOT NULL,
	resource_type TEXT NOT NULL,
	millicpus INTEGER NOT NULL,
	memory_mib INTEGER NOT NULL,
	instance_type TEXT,
	price_per_hour DOUBLE,
	pool TEXT,
	priority INTEGER,
	network TEXT,
	subnet TEXT,
	security_group TEXT,
	stop_at DOUBLE,
	stop_after_s INTEGER,
	stop_idle_s INTEGER,
	status TEXT NOT NULL,
	reason TEXT,
	warning TEXT,
	generation INTEGER NOT NULL,
	launched_at DOUBLE,
	address TEXT,
	crashes INTEGER NOT NULL,
	retry_at DOUBLE,
	requested_at DOUBLE,
	started_at DOUBLE,
	active_at DOUBLE,
	log TEXT NOT NULL, board_log TEXT DEFAULT '' NOT NULL,
	CONSTRAINT pk_instances PRIMARY KEY (id),
	CONSTRAINT fk_instances_owner_id FOREIGN KEY(owner_id) REFERENCES users (id),
	CONSTRAINT fk_instances_workspace_id FOREIGN KEY(workspace_id) REFERENCES workspaces (id) ON DELETE CASCADE,
	CONSTRAINT uq_instances_workspace_id_name UNIQUE (workspace_id, name)
);
INSERT INTO "instances" VALUES('board-602e774e1a37','ws-da599f1aee66','user-77d5de11c822','pooled','Größe','private','local',1798189628.94084,'quota',1000,2048,NULL,NULL,'lab',7,NULL,NULL,NULL,32472144000.0,NULL,60,'running',NULL,NULL,1,1.79818962897540497777e+09,'unix:/srv/hub/data/run/board-602e774e1a37-1/home/s',0,NULL,1.79818962894915175434e+09,1.79818963013955855374e+09,NULL,'','2026-12-25 09:07:10 UTC, hub: Running.
');
INSERT INTO "instances" VALUES('board-12dafe3ba3e5','ws-da599f1aee66','user-56875b6ef4a6','paid','','private','local',1.79818963035561299327e+09,'pay_as_you_go',1000,2048,'small',1.0,NULL,NULL,'lab','a','open',NULL,NULL,NULL,'stopped',NULL,NULL,1,NULL,NULL,0,NULL,1.79818963035705685618e+09,NULL,NULL,'2026-12-25 09:07:11 UTC, hub: Running.
2026-12-25 09:07:12 UTC, hub: Stopped.
','');
CREATE TABLE "jobs" (
	id TEXT NOT NULL,
	workspace_id TEXT NOT NULL,
	owner_id TEXT,
	name TEXT NOT NULL,
	state TEXT NOT NULL,
	region TEXT NOT NULL,
	command JSON NOT NULL,
	host TEXT NOT NULL,
	mounts JSON NOT NULL,
	exit_code INTEGER,
	created_at DOUBLE NOT NULL,
	ended_at DOUBLE,
	lost_at DOUBLE,
	CONSTRAINT pk_jobs PRIMARY KEY (id),
	CONSTRAINT fk_jobs_workspace_id FOREIGN KEY(workspace_id) REFERENCES workspaces (id) ON DELETE CASCADE,
	CONSTRAINT fk_jobs_owner_id FOREIGN KEY(owner_id) REFERENCES users (id)
);
INSERT INTO "jobs" VALUES('job-9e8af52bc4ed','ws-da599f1aee66','user-77d5de11c822','train','failed','local','["python", "train.py"]','','[{"path": "/out", "dataset": "logs", "uri": null, "sub_path": ""}]',1,1.79818962887257385255e+09,1.79818962886930656429e+09,NULL);
CREATE TABLE members (
	workspace_id TEXT NOT NULL,
	user_id TEXT NOT NULL,
	role TEXT NOT NULL, given_role TEXT, group_role TEXT,
	CONSTRAINT pk_members PRIMARY KEY (workspace_id, user_id),
	CONSTRAINT fk_members_user_id FOREIGN KEY(user_id) REFERENCES users (id),
	CONSTRAINT fk_members_workspace_id FOREIGN KEY(workspace_id) REFERENCES workspaces (id) ON DELETE CASCADE
);
INSERT INTO "members" VALUES('ws-da599f1aee66','user-56875b6ef4a6','owner','owner',NULL);
INSERT INTO "members" VALUES('ws-da599f1aee66','user-a2728449003b','viewer',NULL,'viewer');
INSERT INTO "members" VALUES('ws-da599f1aee66','user-77d5de11c822','developer','developer',NULL);
CREATE TABLE mounts (
	id TEXT NOT NULL,
	instance_id TEXT NOT NULL,
	position INTEGER NOT NULL,
	type TEXT NOT NULL,
	name TEXT NOT NULL,
	path TEXT NOT NULL,
	dataset_id TEXT,
	job_id TEXT,
	uri TEXT,
	endpoint TEXT,
	bucket_region TEXT,
	sealed_keys TEXT,
	CONSTRAINT pk_mounts PRIMARY KEY (id),
	CONSTRAINT fk_mounts_dataset_id FOREIGN KEY(dataset_id) REFERENCES datasets (id),
	CONSTRAINT fk_mounts_instance_id FOREIGN KEY(instance_id) REFERENCES instances (id) ON DELETE CASCADE,
	CONSTRAINT fk_mounts_job_id FOREIGN KEY(job_id) REFERENCES jobs (id)
);
INSERT INTO "mounts" VALUES('mount-e8f7d1ccfe7b','board-602e774e1a37',0,'dataset','logs','exp','data-1ae399bfdcb0',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "mounts" VALUES('mount-24d3fe9e0f37','board-12dafe3ba3e5',0,'dataset','logs','exp','data-1ae399bfdcb0',NULL,NULL,NULL,NULL,NULL);
INSERT INTO "mounts" VALUES('mount-ee5f52a6a4cb','board-12dafe3ba3e5',1,'job','train','/out/exp','data-1ae399bfdcb0','job-9e8af52bc4ed',NULL,NULL,NULL,NULL);
INSERT INTO "mounts" VALUES('mount-3da48cb607ba','board-12dafe3ba3e5',2,'object_store','team','',NULL,NULL,'s3://logs/team','http://127.0.0.1:1',NULL,'gAAAAABrLjJBiblcO6UXHQV3o0BS81mL3tCIaNZwhGMxkNPlv-cp3_BD5jrHr3WvePQDwpIMpj1hRUNbnsrQAe7QhqXAtVkZGjsx8BdxCrJbg_mLXo-fAMbQct6LPy0s-U9secesqD8nfg-AoJ16zFXnSqfL2nx-zQ==');
CREATE TABLE shares (
	id TEXT NOT NULL,
	instance_id TEXT NOT NULL,
	owner_id TEXT NOT NULL,
	digest TEXT NOT NULL,
	created_at DOUBLE NOT NULL,
	expires_at DOUBLE NOT NULL,
	CONSTRAINT pk_shares PRIMARY KEY (id),
	CONSTRAINT fk_shares_instance_id FOREIGN KEY(instance_id) REFERENCES instances (id) ON DELETE CASCADE,
	CONSTRAINT fk_shares_owner_id FOREIGN KEY(owner_id) REFERENCES users (id),
	CONSTRAINT uq_shares_digest UNIQUE (digest)
);
INSERT INTO "shares" VALUES('share-a8ba9c3d658c','board-602e774e1a37','user-77d5de11c822','4495a3e6d6ac4a3bfbaf8fd55e57be9cbf9317dfc70494a1bcbc2a92ee90f50e',1.79818963028432273866e+09,1.79879443028284931186e+09);
CREATE TABLE tokens (
	id TEXT NOT NULL,
	user_id TEXT NOT NULL,
	kind TEXT NOT NULL,
	name TEXT NOT NULL,
	digest TEXT NOT NULL,
	created_at DOUBLE NOT NULL,
	expires_at DOUBLE,
	revoked BOOLEAN NOT NULL,
	CONSTRAINT pk_tokens PRIMARY KEY (id),
	CONSTRAINT fk_tokens_user_id FOREIGN KEY(user_id) REFERENCES users (id) ON DELETE CASCADE,
	CONSTRAINT uq_tokens_digest UNIQUE (digest)
);
INSERT INTO "tokens" VALUES('token-45a8e009968e','user-56875b6ef4a6','environment','environment','9a3e3f9e317edda8f8cf8e8093e6c2750539201b1153fee6681e4bce7b069e6d',1.79818962620377779003e+09,NULL,0);
INSERT INTO "tokens" VALUES('token-0ffc239879bf','user-77d5de11c822','api','','bdfac32cd82cc1b3732a65a2e4f45c4741da79bacddd0f64dec4a01a95d94fb4',1.79818962767904281618e+09,NULL,0);
INSERT INTO "tokens" VALUES('token-2aa51c758285','user-77d5de11c822','session','','f899f63200e69da3d22a8fd9fc19609da7f54f5d8c3054f847025091ca7068ef',1.79818962826209378241e+09,1.79939922825676941876e+09,0);
CREATE TABLE usage (
	id TEXT NOT NULL,
	workspace_id TEXT NOT NULL,
	workspace TEXT NOT NULL,
	instance_id TEXT NOT NULL,
	instance TEXT NOT NULL,
	owner TEXT NOT NULL,
	resource_type TEXT NOT NULL,
	"plan" TEXT,
	millicpus INTEGER NOT NULL,
	memory_mib INTEGER NOT NULL,
	price_per_hour DOUBLE NOT NULL,
	since DOUBLE NOT NULL,
	until DOUBLE NOT NULL,
	open BOOLEAN NOT NULL,
	CONSTRAINT pk_usage PRIMARY KEY (id)
);
INSERT INTO "usage" VALUES('usage-f50a00df9e0a','ws-da599f1aee66','vision','board-602e774e1a37','pooled','developer','quota','lab',1000,2048,0.0,1.79818963013955855374e+09,1.79818963320748567581e+09,1);
INSERT INTO "usage" VALUES('usage-5b815826092c','ws-da599f1aee66','vision','board-12dafe3ba3e5','paid','admin','pay_as_you_go','small',1000,2048,1.0,1.79818963180184173585e+09,1.79818963289253139496e+09,0);
CREATE TABLE users (
	id TEXT NOT NULL,
	name TEXT NOT NULL,
	password_hash TEXT,
	admin BOOLEAN NOT NULL,
	disabled BOOLEAN NOT NULL,
	created_at DOUBLE NOT NULL, sso BOOLEAN DEFAULT 0 NOT NULL, subject TEXT, groups JSON, vouched_at DOUBLE, admin_by_group BOOLEAN DEFAULT 0 NOT NULL,
	CONSTRAINT pk_users PRIMARY KEY (id),
	CONSTRAINT uq_users_name UNIQUE (name)
);
INSERT INTO "users" VALUES('user-56875b6ef4a6','admin',NULL,1,0,1.79818962618028140064e+09,0,NULL,NULL,NULL,0);
INSERT INTO "users" VALUES('user-a2728449003b','visitor',NULL,0,0,1.79818962679128193857e+09,1,'https://login.test 1','["team"]',1.79818962679171586035e+09,0);
INSERT INTO "users" VALUES('user-77d5de11c822','developer','$argon2id$v=19$m=65536,t=3,p=4$GcoencZiCwd/MBjGSwGtfQ$6xRWNB0+Cc+fgxE1ai3EvkS0s2Um/lxK4ZQnOCkM6L0',0,0,1.7981896276368253231e+09,0,NULL,NULL,NULL,0);
CREATE TABLE workspaces (
	id TEXT NOT NULL,
	name TEXT NOT NULL,
	description TEXT NOT NULL,
	created_at DOUBLE NOT NULL,
	CONSTRAINT pk_workspaces PRIMARY KEY (id),
	CONSTRAINT uq_workspaces_name UNIQUE (name)
);
INSERT INTO "workspaces" VALUES('ws-da599f1aee66','vision','',1.79818962662852692606e+09);
CREATE INDEX ix_audit_workspace_id ON audit (workspace_id);
CREATE INDEX ix_guesses_at ON guesses (at);
CREATE INDEX ix_usage_instance_id ON usage (instance_id);
CREATE INDEX ix_usage_open ON usage (open);
CREATE INDEX ix_usage_workspace_id ON usage (workspace_id);
CREATE INDEX ix_datasets_workspace_id ON datasets (workspace_id);
CREATE INDEX ix_instances_status ON instances (status);
CREATE INDEX ix_instances_workspace_id_created_at ON instances (workspace_id, created_at);
CREATE INDEX ix_tokens_user_id ON tokens (user_id);
CREATE INDEX ix_mounts_dataset_id ON mounts (dataset_id);
CREATE INDEX ix_mounts_instance_id ON mounts (instance_id);
CREATE INDEX ix_mounts_job_id ON mounts (job_id);
CREATE INDEX ix_shares_instance_id ON shares (instance_id);
CREATE UNIQUE INDEX ix_users_subject ON users (subject);
CREATE INDEX ix_jobs_workspace_id ON jobs (workspace_id);
CREATE INDEX ix_jobs_state ON jobs (state);
COMMIT;
